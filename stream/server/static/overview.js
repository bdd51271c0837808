import { get } from "./api.js";
import { chooser, whenChanged } from "./controls.js";
import { card, count, counted, duration, facts, fill, h, name, staleRun } from "./dom.js";
import { histogram } from "./histogram.js";
import { loader } from "./loading.js";
import { link } from "./route.js";
import { speakerRows } from "./speakers.js";

const LISTED_SPEAKERS = 12;

export function overviewView(run, dataset) {
  const api = `api/datasets/${dataset}`;
  const element = h("div.overview", {}, h("p.quiet", {}, "Reading the catalog…"));
  const [field, chart] = [chooser("chart", "Field to chart"), h("div.chart")];
  const loadChart = loader(chart, (failure) => fill(chart, failure));
  const showChart = whenChanged((of) =>
    loadChart(async (signal) => {
      const linkTo = (where) => link("samples", { dataset: dataset || null, where });
      fill(chart, histogram(of, await get(`${api}/histogram`, { of }, signal), linkTo));
    }),
  );
  loader(element, (failure) => fill(element, failure))(async (signal) => {
    const [data, most, { numeric }] = await Promise.all([
      get(api, {}, signal),
      get(`${api}/speakers`, { limit: LISTED_SPEAKERS }, signal),
      get(`${api}/fields`, {}, signal),
    ]);
    field.offer(numeric.map((one) => [one, one]));
    fill(
      element,
      totals(data),
      h("section.card", {}, h("div.row", {}, h("h2", {}, "Samples by"), field.element), chart),
      card(most.total > LISTED_SPEAKERS ? "Speakers with the most speech" : "Speakers", speakers(most, dataset)),
      card("Stored", stored(data)),
      card("This run", staleRun(run), run.no_batches ? h("p.reason", {}, run.no_batches) : settings(run)),
      card("Rejected when packing", rejects(data.rejected, dataset)),
    );
  });
  return { element, update: (params) => (field.show(params.chart), showChart(params.chart ?? "duration")) };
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

function speakers(most, dataset) {
  if (!most.total) return h("p.quiet", {}, "The dataset names no speakers.");
  const all = h("a.more", { href: link("speakers", { dataset: dataset || null }) }, `All ${count(most.total)} speakers`);
  return [speakerRows(most, dataset), most.total > LISTED_SPEAKERS && all];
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
    ["an epoch", (run.epoch_varies ? "about " : "") + counted(run.epoch_samples, "sample")],
    ["left out", tags(run.excluded) ?? "nothing"],
  ]);
}

function rejects(counts, dataset) {
  if (!sum(counts)) return h("p.quiet", {}, "Every input was packed.");
  return Object.entries(counts).map(([reason, total]) => {
    const body = h("div.rejects", {}, h("p.quiet", {}, "Reading…"));
    const entry = ({ id, source, detail }) => h("div", {}, h("b", {}, name(id)), name(detail), h("code", {}, name(source)));
    const load = loader(body, (failure) => fill(body, failure));
    const ontoggle = ({ target }) =>
      target.open &&
      load(async (signal) => {
        const some = (await get(`api/datasets/${dataset}/rejects`, {}, signal))[reason] ?? [];
        const more = total > some.length && `The other ${count(total - some.length)} are in rejected.jsonl.`;
        fill(body, some.map(entry), more && h("p.quiet", {}, more));
      });
    return h("details", { ontoggle }, h("summary", {}, reason, " ", h("span.tag", {}, count(total))), body);
  });
}
