// The frame of the page: the list of analyses, the three steps, and the addresses of each.

import { Analysis } from "./analysis.js";
import { dataStep } from "./data.js";
import { ask, button, empty, fill, h, problem } from "./dom.js";
import { modelStep } from "./model.js";
import { resultsStep } from "./results.js";
import { call, connect, watchWork } from "./server.js";
import { startPage } from "./start.js";

const STEPS = { data: ["Data", dataStep], model: ["Model", modelStep], results: ["Results", resultsStep] };
const main = document.getElementById("main");
let session = null;
let analysis = null;
let visits = 0;

async function route() {
  const visit = (visits += 1);
  const key = location.hash.match(/^#key=(.*)/)?.[1];
  if (key) history.replaceState(null, "", "/");
  const [, id, step, ...rest] = location.hash.split("/");
  try {
    if (key || !session) session = await connect(key);
    if (key) await analysis?.save(); // what was changed while the server was down
    listAnalyses(id);
    if (!id) return fill(main, startPage(session));
    const opened = analysis?.id === id ? analysis : await Analysis.open(id);
    if (visit !== visits) return;
    analysis = opened;
    const current = Object.hasOwn(STEPS, step) ? step : analysis.models.length ? "results" : "data";
    fill(main, header(current), STEPS[current][1](analysis, ...rest));
    scrollTo(0, 0);
    main.querySelector("[data-first]")?.focus({ preventScroll: true });
  } catch (error) {
    fill(main, empty("This cannot be opened", error.message));
  }
}

async function listAnalyses(current) {
  const analyses = await call("GET", "analyses").catch(() => []);
  const item = (own) => h("a", { href: `#/${own.id}`, "aria-current": own.id === current ? "page" : null }, own.name);
  fill(
    document.getElementById("side"),
    h("a.brand", { href: "#" }, h("img", { src: "icon.svg", alt: "" }), "ranef"),
    h("a.button", { href: "#" }, "New analysis"),
    h("h2", {}, "Analyses"),
    h("nav", { "aria-label": "Analyses" }, analyses.map(item)),
    !analyses.length && h("p.hint", {}, "Your analyses will be kept here."),
  );
}

function header(current) {
  const own = analysis;
  const error = problem();
  own.onproblem = (message) => (error.textContent = message);
  const rename = async ({ target }) => {
    own.name = target.value = target.value.trim() || own.name;
    await own.save();
    listAnalyses(own.id);
  };
  const remove = async () => {
    const warning = h("p", {}, `This removes ${own.name}, with its copy of the data and its models, for good.`);
    if (!(await ask("Delete this analysis?", warning, "Delete", "danger"))) return;
    await call("DELETE", own.path);
    analysis = null;
    location.hash = "";
  };
  const tab = ([step, [label]], place) =>
    h("a", { href: own.link(step), "aria-current": step === current ? "step" : null }, h("i", {}, place + 1), label);
  return h(
    "header",
    {},
    h("input.title", { value: own.name, maxLength: 200, onchange: rename, "aria-label": "Name of the analysis", title: "Rename" }),
    h("nav.steps", { "aria-label": "Steps" }, Object.entries(STEPS).map(tab)),
    button("Delete", () => error.watch(remove), { className: "quiet", "aria-label": "Delete the analysis" }),
    error,
  );
}

addEventListener("hashchange", route);
addEventListener("jobended", async () => {
  const changed = await analysis?.reload().catch(() => false);
  if (changed && location.hash.includes("/results")) route();
});
// A file that misses the drop zone must not replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
await route();
watchWork();
