// The third step: each model's report, plots, predictions and files, and their comparison.

import { compareView } from "./compare.js";
import { ask, button, cautions, empty, fill, h, problem, sections } from "./dom.js";
import { plotView } from "./plots.js";
import { predictView } from "./predict.js";
import { call, download, file } from "./server.js";

const VIEWS = {
  report: ["Report", reportView],
  summary: ["Summary", (_, model) => summary(model)],
  plots: ["Plots", plotView],
  predict: ["Predict", predictView],
  download: ["Download", downloadView],
};

export function resultsStep(analysis, id, view) {
  if (!analysis.models.length) {
    const build = h("a.button.primary", { href: analysis.link("model") }, "Build a model");
    return empty("No results yet", "Run a model, and its explained report will appear here.", build);
  }
  const model = id === "compare" ? null : (analysis.models.find((own) => own.id === id) ?? analysis.models.at(-1));
  const current = Object.hasOwn(VIEWS, view) ? view : "report";
  const pill = (label, address, on, title) => h("a", { href: address, title, "aria-current": on ? "true" : null }, label);
  const pills = [
    analysis.models.map((own) => pill(own.name, analysis.link("results", own.id, current), own === model, own.choices.formula)),
    analysis.models.length > 1 && pill("Compare", analysis.link("results", "compare"), !model),
  ];
  const content = model ? modelCard(analysis, model, current) : compareView(analysis);
  return h(".step", {}, h("nav.pills", { "aria-label": "Models" }, pills), content);
}

function modelCard(analysis, model, current) {
  const [error, path] = [problem(), `${analysis.path}/models/${model.id}`];
  const rename = ({ target }) =>
    error.watch(async () => {
      await call("PATCH", path, { name: (target.value = target.value.trim() || model.name) });
      fill(document.querySelector(".pills [aria-current]"), (model.name = target.value));
    });
  const revise = async () => {
    const data = ({ reading, levels }) => JSON.stringify([reading, Object.entries(levels).sort()]);
    const warning = h("p", {}, `The sheet, types, baselines and filters under Data go back to those of ${model.name}.`);
    if (data(analysis.draft) !== data(model.choices) && !(await ask("Replace your data choices?", warning, "Replace"))) return;
    analysis.draft = structuredClone(model.choices);
    await analysis.save();
    location.hash = analysis.link("model");
  };
  const remove = async () => {
    if (!(await ask("Delete this model?", h("p", {}, `${model.name} will be gone for good.`), "Delete", "danger"))) return;
    await call("DELETE", path);
    analysis.models = analysis.models.filter((own) => own !== model);
    history.replaceState(null, "", analysis.link("results"));
    dispatchEvent(new HashChangeEvent("hashchange"));
  };
  const tab = ([view, [label]]) =>
    h("a", { href: analysis.link("results", model.id, view), "aria-current": view === current ? "page" : null, "data-first": view === current ? "" : null }, label);
  return h(
    ".card",
    {},
    h(
      ".inline",
      {},
      h("input.title", { value: model.name, maxLength: 200, onchange: rename, "aria-label": "Name of the model", title: "Rename" }),
      button("Start from this model", () => error.watch(revise), { className: "quiet end" }),
      button("Delete", () => error.watch(remove), { className: "quiet", "aria-label": "Delete the model" }),
    ),
    h("p.code", {}, model.choices.formula),
    error,
    h("nav.tabs", { "aria-label": "Views" }, Object.entries(VIEWS).map(tab)),
    VIEWS[current][1](analysis, model, path),
  );
}

function summary(model) {
  return h(".summary", {}, cautions(model.warnings), sections(model.summary));
}

// The summary stands in until the report, with its plots, is ready.
function reportView(_, model, path) {
  const [error, note] = [problem(), h("p.hint", {}, "The explained report is being written. Meanwhile:")];
  const node = h("div", {}, note, error, summary(model));
  error.watch(async () => {
    const src = URL.createObjectURL(await file(`${path}/html`, "text/html").finally(() => note.remove()));
    const frame = h("iframe", { src, sandbox: "allow-same-origin", title: "Report" });
    frame.onload = () => {
      const page = frame.contentDocument;
      page.body.style.margin = "1rem auto";
      new ResizeObserver(() => (frame.style.height = `${page.documentElement.offsetHeight + 4}px`)).observe(page.body);
      for (const link of page.querySelectorAll("nav a")) {
        link.onclick = (event) => {
          event.preventDefault();
          page.querySelector(link.getAttribute("href")).scrollIntoView();
        };
      }
      URL.revokeObjectURL(src);
    };
    fill(node, frame);
  });
  return node;
}

function downloadView(analysis, model, path) {
  const error = problem();
  const name = `${analysis.name} ${model.name}`;
  const item = (label, about, address, saved) => {
    const go = h("button.example", { onclick: () => error.watch(() => download(address, saved), go), "aria-label": label }, h("b", {}, label), h("span", {}, about));
    return go;
  };
  return [
    h(
      ".examples",
      {},
      item("HTML report", "One file that opens in any browser.", `${path}/html`, `${name}.html`),
      item("Word report", "With tables that you can edit.", `${path}/docx`, `${name}.docx`),
      item("Python script", "It gives the same numbers, with your latest prediction and comparison. Run it beside the data file.", `${path}/py`, `${name}.py`),
      item("Saved model", "For ranef.load and the command line. It holds the model's columns of the data.", `${path}/ranef`, `${name}.ranef`),
      item("Data file", `${analysis.fileName}, as you gave it.`, `${analysis.path}/data`, analysis.fileName),
    ),
    error,
  ];
}
