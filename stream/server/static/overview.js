import { get } from "./api.js";
import { card, count, counted, duration, facts, fill, h, name, problem, width } from "./dom.js";
import { link } from "./route.js";

export function overviewView(run, dataset) {
  const element = h("div.overview", {}, h("p.quiet", {}, "Reading the catalog…"));
  const samples = (params) => link("samples", { dataset: dataset || null, ...params });
  get(`api/datasets/${dataset}`).then(
    (data) =>
      fill(
        element,
        totals(data),
        card("Lengths", histogram(data.histogram, samples)),
        card(data.speakers > data.top_speakers.length ? "Speakers with the most speech" : "Speakers", speakers(data, samples)),
        card("Stored", stored(data)),
        card("This run", settings(run)),
        card("Rejected when packing", rejects(data.rejected, dataset)),
      ),
    (error) => fill(element, problem(error)),
  );
  return { element };
}

const sum = (counts) => Object.values(counts).reduce((total, number) => total + number, 0);

function totals(data) {
  const tiles = {
    ...(data.hours < 1 ? { minutes: count(60 * data.hours, 1) } : { hours: count(data.hours, 1) }),
    samples: count(data.samples),
    speakers: count(data.speakers),
    "median length": duration(data.median_seconds),
    rejected: count(sum(data.rejected)),
  };
  const tile = ([label, value]) => h("div.card", {}, h("strong", {}, value), h("span.quiet", {}, label));
  return h("div.totals", {}, Object.entries(tiles).map(tile));
}

function histogram({ starts, counts }, samples) {
  const tallest = Math.max(...counts);
  const every = [1, 2, 5, 10].find((n) => starts.length / n <= 9);
  const hint = "Choose a bar to list its samples.";
  const caption = h("p.quiet", {}, hint);
  const bar = (start, n) => {
    const span = n + 1 < starts.length ? `${start} to ${starts[n + 1]} s` : `${start} s or more`;
    const words = `${span}: ${counted(counts[n], "sample")}`;
    const tell = () => fill(caption, words);
    const href = samples({ from_seconds: start, under_seconds: starts[n + 1] });
    return h(
      "a",
      { href, "aria-label": words, onmouseenter: tell, onfocus: tell, onmouseleave: () => fill(caption, hint) },
      counts[n] > 0 && h("i", { style: { height: width(counts[n] / tallest) } }),
      n % every === 0 && h("span", {}, `${start} s`),
    );
  };
  return [h("div.histogram", {}, h("span.peak", {}, count(tallest)), starts.map(bar)), caption];
}

function speakers({ top_speakers: listed }, samples) {
  if (!listed.length) return h("p.quiet", {}, "The dataset names no speakers.");
  const row = (speaker) =>
    h(
      "a",
      { href: samples({ speaker: speaker.name }), title: counted(speaker.samples, "sample") },
      name(speaker.name),
      h("span", {}, h("i", { style: { width: width(speaker.seconds / listed[0].seconds) } })),
      h("span.quiet", {}, duration(speaker.seconds)),
    );
  return h("div.speakers", {}, listed.map(row));
}

function tags(counts) {
  const entries = Object.entries(counts);
  const tag = ([key, number]) => h("span.tag", {}, name(key), " ", h("b", {}, count(number)));
  return entries.length ? h("span.tags", {}, entries.map(tag)) : null;
}

function stored(data) {
  const layout = [["shards", count(data.shards)], ["splits", tags(data.splits)], ["languages", tags(data.languages)]];
  return facts([...layout, ...Object.entries(data.columns)]);
}

function settings(run) {
  const { name: recipe, ...changes } = run.recipe;
  const isSet = ([key, value]) => value !== null && String(value) !== "" && (key !== "pad_to_multiple" || value > 1);
  const budget = Object.entries(run.budget).filter(isSet);
  return facts([
    ["recipe", recipe],
    ...Object.entries(changes),
    ...budget.map(([key, value]) => [key, Array.isArray(value) ? JSON.stringify(value) : count(value)]),
    ["seed", String(run.seed)],
    ["an epoch", counted(run.epoch_samples, "sample")],
    ["left out", tags(run.excluded) ?? "nothing"],
  ]);
}

function rejects(counts, dataset) {
  if (!sum(counts)) return h("p.quiet", {}, "Every input was packed.");
  let listed;
  return Object.entries(counts).map(([reason, total]) => {
    const body = h("div.rejects", {}, h("p.quiet", {}, "Reading…"));
    const entry = ({ id, source, detail }) => h("div", {}, h("b", {}, name(id)), name(detail), h("code", {}, name(source)));
    const ontoggle = async () => {
      try {
        const some = (await (listed ??= get(`api/datasets/${dataset}/rejects`)))[reason] ?? [];
        const more = total > some.length && `The other ${count(total - some.length)} are in rejected.jsonl.`;
        fill(body, some.map(entry), more && h("p.quiet", {}, more));
      } catch (error) {
        listed = undefined;
        fill(body, problem(error));
      }
    };
    return h("details", { ontoggle }, h("summary", {}, reason, " ", h("span.tag", {}, count(total))), body);
  });
}
