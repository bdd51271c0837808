// A numeric field as bars. Each is a link, made by `linkTo` from the filter that lists its samples.

import { count, counted, fill, h, name, width } from "./dom.js";

// About how many characters of labels fit under the bars.
const AXIS_CHARACTERS = 36;

export function histogram(field, { bars, missing }, linkTo) {
  const lacking = missing > 0 && h("a", { href: linkTo(`${field} is None`) }, `${counted(missing, "sample")} with none`);
  if (!bars.length) return h("p.quiet", {}, lacking || "No sample to chart.");
  const unit = field === "duration" ? " s" : "";
  const tallest = Math.max(...bars.map((bar) => bar.count));
  const labelSize = Math.max(...bars.map((bar) => bar.start.length)) + unit.length + 1;
  const every = [1, 2, 5, 10, 25].find((n) => (bars.length / n) * labelSize <= AXIS_CHARACTERS) ?? bars.length;
  const hint = "Choose a bar to list its samples.";
  const caption = h("span", {}, hint);
  const draw = (bar, n) => {
    const words = `${bar.where}: ${counted(bar.count, "sample")}`;
    const tell = () => fill(caption, name(words));
    const hasLabel = n % every === 0 && (n === 0 || bars.length - n >= every / 2);
    return h(
      "a",
      { href: linkTo(bar.where), "aria-label": words, onmouseenter: tell, onfocus: tell, onmouseleave: () => fill(caption, hint) },
      bar.count > 0 && h("i", { style: { height: width(bar.count / tallest) } }),
      hasLabel && h("span", {}, bar.start + unit),
    );
  };
  return [h("div.histogram", {}, h("span.peak", {}, count(tallest)), bars.map(draw)), h("p.quiet.row", {}, caption, lacking)];
}
