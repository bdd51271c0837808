// What each rank gets at a step: every item as a bar, so that padding, prompts and changes show at a glance.

import { get } from "./api.js";
import { whenChanged } from "./controls.js";
import { count, counted, duration, fill, h, percent, speedOf, staleRun, transformName, width } from "./dom.js";
import { loader } from "./loading.js";
import { changed, current, replace } from "./route.js";
import { samplePanel } from "./sample.js";

const RANKS_A_PAGE = 16;
// The address names an item by its place, so what the panel plays is always what this step drew.
const CLOSED = { rank: null, item: null, prompt: null };

export function stepsView(run) {
  if (run.no_batches) return { element: h("p.card.reason", {}, run.no_batches) };
  const [status, ranks, pages] = [h("div.status", { role: "status" }, "Planning the epoch…"), h("div.ranks"), h("div.pages")];
  const panel = samplePanel(run, CLOSED);
  let [batches, stepPath] = [[], ""];
  const load = loader(ranks, (failure) => (fill(status, failure), fill(ranks), fill(pages)));

  const number = (key, limits, resets) =>
    h("input", { type: "number", ...limits, onchange: ({ target }) => replace({ [key]: target.value, ...CLOSED, ...resets }) });
  const inputs = {
    world_size: number("world_size", { min: 1, max: run.max_world_size }, { step: null, first_rank: null }),
    epoch: number("epoch", { min: 0 }, { step: null }),
    step: number("step", { min: 0 }),
  };
  const oninput = () => replace({ step: slider.value, ...CLOSED });
  const slider = h("input", { type: "range", min: 0, max: 0, "aria-label": "Step in the epoch", oninput });
  const labelled = (label, input) => h("label", {}, h("span.quiet", {}, label), input);
  const controls = [labelled("Ranks", inputs.world_size), labelled("Epoch", inputs.epoch), labelled("Step", inputs.step)];

  const show = whenChanged((at) => {
    batches = [];
    load(async (signal) => {
      const path = `api/steps/${[at.world_size, at.epoch, at.step].map(encodeURIComponent).join("/")}`;
      const step = await get(path, { first_rank: at.first_rank }, signal);
      slider.max = inputs.step.max = step.steps - 1;
      slider.value = at.step;
      [batches, stepPath] = [step.ranks, path];
      const longest = Math.max(...batches.map((batch) => batch.longest));
      fill(status, describe(step, at));
      fill(ranks, batches.map((batch) => rankCard(batch, longest)));
      fill(pages, pager(Number(at.first_rank), Number(at.world_size)));
      showChosen();
      scrollTo(0, 0);
    });
  });

  function showChosen() {
    const { rank, item: place, prompt } = current().params;
    for (const part of ranks.querySelectorAll("[data-place]")) {
      part.setAttribute("aria-current", part.dataset.place === `${rank} ${place} ${Boolean(prompt)}`);
    }
    const item = batches.find((batch) => String(batch.rank) === rank)?.items[Number(place)];
    const drawn = prompt ? item?.prompt : item;
    if (!drawn) return panel.show(null);
    const path = `${stepPath}/${rank}/${Number(place)}`;
    panel.show({ dataset: item.dataset, id: drawn.id, drawn: { ...drawn, rank, path, promptOf: prompt && item.id } });
  }

  const planner = h("section.finder", {}, staleRun(run), h("div.row.controls", {}, controls, slider), status, ranks, pages);
  return {
    element: h("div.split.wide", {}, planner, panel.element),
    update(params) {
      const { world_size = run.world_size, epoch = 0, step = 0, first_rank = 0 } = params;
      const at = { world_size, epoch, step, first_rank };
      for (const [key, input] of Object.entries(inputs)) input.value = at[key];
      show(at);
      showChosen();
    },
    close: panel.close,
  };
}

function describe(step, at) {
  const key = (kind, label) => h("span.key", {}, h(`i.${kind}`), label);
  const padding = percent(1 - step.frames / step.padded_frames);
  const isAugmented = step.ranks.some(({ items }) => items.some((item) => item.changes.length > 0));
  return [
    h("span", {}, `Step ${count(Number(at.step))} of ${count(step.steps)}: ${counted(step.samples, "sample")}, `,
      `${counted(step.frames, "frame")}, ${padding} padding`),
    h("span.keys", {}, key("prompt", "prompt"), key("target", "sample"), key("stretched", "stretched"),
      isAugmented && key("augmented", "augmented"), key("padding", "padding")),
  ];
}

function rankCard(batch, longest) {
  // Otherwise several items share a row, and none has padding of its own.
  const isPadded = batch.padded_frames === batch.size * batch.longest;
  const line = (item, place) => {
    const onclick = (prompt) => () => location.assign(changed({ rank: batch.rank, item: place, prompt: prompt || null }));
    const bar = (tag, part, label) => {
      const notes = [duration(part.seconds), counted(part.frames, "frame"), part.speed !== 1 && speedOf(part.speed)];
      const title = [label, ...notes, ...part.changes.map(transformName)].filter(Boolean).join(", ");
      const style = { width: width(part.frames / batch.longest) };
      return h(tag, { "data-place": `${batch.rank} ${place} ${part !== item}`, onclick: onclick(part !== item), style, title });
    };
    const changes = item.changes.length > 0 && h("span.changed", {}, item.changes.map(transformName).join(", "));
    const length = h("span", {}, item.repeated && "repeated, ", duration(item.seconds));
    const kind = item.changes.length ? "augmented" : item.speed === 1 ? "target" : "stretched";
    return h(
      "div.item",
      {},
      h("div.label", { onclick: onclick(false) }, h("bdi.id", {}, item.id), changes, length),
      h(
        isPadded ? "div.bars.padding" : "div.bars",
        { style: { width: width(batch.longest / longest) } },
        item.prompt && bar(item.prompt.changes.length ? "button.prompt.changed" : "button.prompt", item.prompt, `The prompt ${item.prompt.id}`),
        bar(`button.${kind}`, item, item.id),
      ),
    );
  };
  const shape = isPadded
    ? `${count(batch.size)} × ${count(batch.longest)} frames`
    : `${count(batch.size)} packed into ${count(batch.padded_frames)} frames`;
  const unlisted = batch.size - batch.items.length;
  return h(
    "section.card.rank",
    {},
    h("div.row", {}, h("h2", {}, `Rank ${batch.rank}`), h("span.quiet", {}, shape)),
    h("div.items", {}, batch.items.map(line)),
    unlisted > 0 && h("p.quiet", {}, `and ${count(unlisted)} more`),
  );
}

function pager(first, worldSize) {
  if (worldSize <= RANKS_A_PAGE) return [];
  const button = (label, to, disabled) => h("button", { disabled, onclick: () => replace({ first_rank: to, ...CLOSED }) }, label);
  return [
    button("Earlier ranks", Math.max(first - RANKS_A_PAGE, 0), first === 0),
    h("span.quiet", {}, `Ranks ${count(first)} to ${count(Math.min(first + RANKS_A_PAGE, worldSize) - 1)}`),
    button("Later ranks", first + RANKS_A_PAGE, first + RANKS_A_PAGE >= worldSize),
  ];
}
