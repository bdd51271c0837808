import { get, hasToken, setFingerprint, setToken } from "./api.js";
import { fill, h, name, problem } from "./dom.js";
import { cancelAll, loader, retryFailed } from "./loading.js";
import { overviewView } from "./overview.js";
import { current, link } from "./route.js";
import { samplesView } from "./samples.js";
import { speakersView } from "./speakers.js";
import { stepsView } from "./steps.js";

// A view is made once for a dataset, and then `update`d as the address changes.
const VIEWS = {
  overview: ["Overview", overviewView],
  samples: ["Samples", samplesView],
  speakers: ["Speakers", speakersView],
  steps: ["Steps", stepsView],
};

const main = document.querySelector("main");
let run, shown;

function show() {
  if (!run) return;
  const { view: wanted, params } = current();
  const view = Object.hasOwn(VIEWS, wanted) ? wanted : "overview";
  const dataset = Object.hasOwn(run.datasets.map(String), params.dataset) ? Number(params.dataset) || 0 : 0;
  if (shown?.key !== `${view} ${dataset}`) {
    closeView();
    shown = { key: `${view} ${dataset}`, ...VIEWS[view][1](run, dataset) };
    fill(main, shown.element);
    showHeader(view, dataset);
    scrollTo(0, 0);
  }
  shown.update?.(params);
}

function closeView() {
  shown?.close?.();
  shown = undefined;
  cancelAll();
}

function showHeader(view, dataset) {
  const tab = ([key, [title]]) =>
    h("a", { href: link(key, { dataset: dataset || null }), "aria-current": key === view && "page" }, title);
  fill(document.querySelector("nav"), Object.entries(VIEWS).map(tab));
  const onchange = (event) => location.assign(link(view, { dataset: event.target.value }));
  const options = run.datasets.map((title, n) => h("option", { value: n, selected: n === dataset }, `${n}: ${title}`));
  const chooser = h("select", { onchange, "aria-label": "Dataset" }, options);
  fill(document.querySelector("#dataset"), options.length > 1 ? chooser : name(run.datasets[0]));
  document.title = `${run.datasets[dataset]} · shardstream`;
}

function askForToken() {
  closeView();
  run = undefined;
  const input = h("input", { type: "password", id: "token", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    start();
  };
  const form = h(
    "form.card.lock",
    { onsubmit },
    h("h2", {}, "This server needs its token"),
    h("label.quiet", { for: "token" }, "Paste what is in the file that was given as --token-file."),
    h("div.row", {}, input, h("button.primary", {}, "Open")),
    hasToken() && problem(new Error("That token is wrong.")),
  );
  fill(main, form);
  input.focus();
}

const load = loader(main, (failure) => fill(main, failure));

// Also when the server turns out to have another run, or the data have been edited.
function start() {
  closeView();
  run = undefined;
  setFingerprint(undefined);
  load(async (signal) => {
    run = await get("api/run", {}, signal);
    setFingerprint(run.fingerprint);
    show();
  });
}

addEventListener("hashchange", () => (show(), retryFailed()));
addEventListener("locked", askForToken);
addEventListener("outdated", start);
start();
