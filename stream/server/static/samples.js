import { get, request } from "./api.js";
import { action, chooser, pager, searchBox, whenChanged } from "./controls.js";
import { counted, duration, fill, h, name, percent, problem } from "./dom.js";
import { histogram } from "./histogram.js";
import { loader } from "./loading.js";
import { changed, current } from "./route.js";
import { samplePanel } from "./sample.js";

const PAGE = 50;
const FIELDS = { any: "Anywhere", text: "In the text", speaker: "As the speaker", id: "In the id" };
const DIRECTIONS = { false: "Lowest first", true: "Highest first" };
const INDEXING_MS = 1000;

export function samplesView(run, dataset) {
  const api = `api/datasets/${dataset}`;
  const [status, list, pages] = [h("div.status", { role: "status" }), h("div.results"), h("div.pages")];
  const [chart, names, saving] = [h("div.card.chart"), h("p.quiet.names"), h("div.saving")];
  const panel = samplePanel(run);
  let polling;

  const words = searchBox("Search text, speaker or id");
  const field = chooser("field", "Where to search", FIELDS);
  const sort = chooser("sort", "Sort by", { "": "Stored order" });
  const direction = chooser("descending", "Direction", DIRECTIONS);
  const where = h("input", {
    ...{ type: "text", maxlength: 4096, spellcheck: "false", autocapitalize: "off", "aria-label": "Filter" },
    placeholder: "Filter, as duration > 10",
    onchange: () => location.assign(changed({ where: where.value.trim(), offset: null })),
  });

  loader(names, (failure) => fill(names, failure))(async (signal) => {
    const { all, numeric } = await get(`${api}/fields`, {}, signal);
    fill(names, "Fields: ", all.map((one, n) => [n > 0 && ", ", name(one)]));
    sort.offer([["", "Stored order"], ...numeric.map((one) => [one, `By ${one}`])]);
  });

  const search = loader(list, (failure) => [status, list, pages, chart, saving].forEach((part) => fill(part, part === status && failure)));

  function load({ offset, ...query }, isNew = true) {
    clearTimeout(polling);
    if (isNew) fill(saving);
    search(async (signal) => {
      const found = await get(`${api}/samples`, { ...query, offset, limit: PAGE }, signal);
      const bars = query.sort && (await get(`${api}/histogram`, { ...query, of: query.sort }, signal));
      const narrowed = (filter) => changed({ where: both(query.where, filter), offset: null, id: null });
      fill(status, describe(found, query));
      fill(saving, found.total > 0 && found.indexed === 1 && downloadButton(api, query, found.total, run.datasets[dataset]));
      fill(chart, bars && found.total > 0 && histogram(query.sort, bars, narrowed));
      fill(list, found.samples.map((sample) => result(sample, query.sort)));
      fill(pages, pager(Number(offset ?? 0), PAGE, found.samples.length, found.total));
      markChosen();
      if (isNew) scrollTo(0, 0);
      if (found.indexed < 1 && !found.index_error) polling = setTimeout(() => load({ offset, ...query }, false), INDEXING_MS);
    });
  }
  const loadIfNew = whenChanged(load);

  function markChosen() {
    for (const item of list.children) {
      item.href = changed({ id: item.dataset.id });
      item.setAttribute("aria-current", item.dataset.id === current().params.id);
    }
  }

  function onKey(event) {
    if (event.target.matches("select, audio, input:not([type=search])")) return;
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "/" && event.target !== words.element) words.element.focus();
    else if (move) {
      const items = [...list.children];
      const next = items[items.findIndex((item) => item.dataset.id === current().params.id) + move];
      next?.focus();
      if (next) location.replace(next.href);
    } else return;
    event.preventDefault();
  }
  addEventListener("keydown", onKey);

  const finder = h(
    "section.finder",
    {},
    h("div.row", {}, words.element, field.element),
    h("div.row.filter", {}, where, sort.element, direction.element),
    names,
    h("div.row.found", {}, status, saving),
    chart,
    list,
    pages,
  );
  const showFilter = whenChanged((text) => (where.value = text));
  return {
    element: h("div.split", {}, finder, panel.element),
    update(params) {
      words.show(params.q);
      field.show(params.field);
      sort.show(params.sort);
      direction.show(params.descending);
      direction.element.hidden = !params.sort;
      showFilter(params.where ?? "");
      const keys = ["q", "field", "speaker", "where", "sort", "descending", "offset"];
      loadIfNew(Object.fromEntries(keys.map((key) => [key, params[key]])));
      markChosen();
      panel.show(params.id === undefined ? null : { dataset, id: params.id });
    },
    close() {
      clearTimeout(polling);
      removeEventListener("keydown", onKey);
      panel.close();
    },
  };
}

const both = (first, second) => (first ? `${/\bor\b/.test(first) ? `(${first})` : first} and ${second}` : second);

// The file is fetched rather than linked, since a link can't send the token.
function downloadButton(api, query, total, title) {
  const message = h("span");
  const onclick = () =>
    save(async (signal) => {
      const href = URL.createObjectURL(await request(`${api}/ids.txt`, query, signal));
      h("a", { href, download: `${title}-ids.txt` }).click();
      URL.revokeObjectURL(href);
      fill(message);
    });
  const button = h("button", { onclick, title: "One on each line, for shardwriter remove" }, `Download ${counted(total, "id")}`);
  // No file may arrive unasked, so a failure is not tried again.
  const save = loader(button, (_, error) => (save.cancel(), fill(message, problem(error))));
  return [message, button];
}

function describe({ total, indexed, index_error: error }, { speaker }) {
  const partial = `Text has been searched in ${percent(indexed)} of the samples.`;
  return [
    h("span", {}, total ? counted(total, "sample") : "No sample matches."),
    speaker && action("button.tag", { speaker: null, offset: null }, "by ", name(speaker), " ✕"),
    indexed < 1 && !error && h("p.notice", {}, h("progress", { value: indexed }), `${partial} The rest is being indexed.`),
    error && problem(new Error(`${partial} ${error}`)),
  ];
}

function result({ id, speaker, seconds, text, found, sorted_by: value }, sort) {
  const shown = value?.includes(".") ? String(Number(Number(value).toPrecision(6))) : (value ?? "none");
  return h(
    "a",
    { "data-id": id },
    h("span.text", { dir: "auto" }, text ? marked(text, found) : h("span.quiet", {}, "No text")),
    h(
      "span.about",
      {},
      h("bdi.id", {}, id),
      speaker && h("bdi.speaker", { title: speaker }, speaker),
      h("span.numbers", {}, sort && sort !== "duration" && h("b", {}, name(sort), ` ${shown}`), duration(seconds)),
    ),
  );
}

// The server's ranges count characters, which are not a string's units.
function marked(text, ranges) {
  const [letters, edges] = [[...text], [0, ...ranges.flat()]];
  const parts = edges.map((edge, n) => letters.slice(edge, edges[n + 1]).join(""));
  return parts.map((part, n) => (n % 2 ? h("mark", {}, part) : part));
}
