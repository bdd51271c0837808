import { get } from "./api.js";
import { chooser, pager, searchBox, whenChanged } from "./controls.js";
import { counted, duration, fill, h, name, width } from "./dom.js";
import { loader } from "./loading.js";
import { link } from "./route.js";

const PAGE = 100;
const ORDERS = { seconds: "Most speech first", samples: "Most samples first", name: "By name" };

export function speakersView(run, dataset) {
  const [status, list, pages] = [h("div.status", { role: "status" }), h("div"), h("div.pages")];
  const [words, order] = [searchBox("Part of a name"), chooser("order", "Order", ORDERS)];
  const load = loader(list, (failure) => (fill(status, failure), fill(list), fill(pages)));
  const show = whenChanged((query) =>
    load(async (signal) => {
      const found = await get(`api/datasets/${dataset}/speakers`, { ...query, limit: PAGE }, signal);
      const none = query.q ? "No speaker matches." : "The dataset names no speakers.";
      fill(status, found.total ? counted(found.total, "speaker") : none);
      fill(list, found.speakers.length > 0 && h("div.card", {}, speakerRows(found, dataset)));
      fill(pages, pager(Number(query.offset ?? 0), PAGE, found.speakers.length, found.total));
      scrollTo(0, 0);
    }),
  );
  return {
    element: h("section.finder.narrow", {}, h("div.row", {}, words.element, order.element), status, list, pages),
    update(params) {
      words.show(params.q);
      order.show(params.order);
      show({ q: params.q, order: params.order, offset: params.offset });
    },
  };
}

export function speakerRows({ speakers, most_seconds: most }, dataset) {
  const row = (speaker) =>
    h(
      "a",
      { href: link("samples", { dataset: dataset || null, speaker: speaker.name }) },
      name(speaker.name),
      h("span", {}, h("i", { style: { width: width(speaker.seconds / most) } })),
      h("span.quiet", {}, counted(speaker.samples, "sample")),
      h("span.quiet", {}, duration(speaker.seconds)),
    );
  return h("div.speakers", {}, speakers.map(row));
}
