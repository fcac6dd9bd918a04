// A model's family, its way of fitting, its priors and its further options.

import { orderButton } from "./data.js";
import { button, cautions, field, fill, h, input, live, problem, select } from "./dom.js";
import { call, job } from "./server.js";
import { isTimes, suggestion } from "./slots.js";

const FAMILIES = {
  gaussian: ["Gaussian: a measurement", ["identity", "log", "inverse"]],
  student: ["Student t (Bayes only)", []],
  binomial: ["Binomial: yes or no", ["logit", "probit", "cloglog", "log", "identity"]],
  poisson: ["Poisson: a count", ["log", "identity"]],
  negbinomial: ["Negative binomial: a count", ["log", "identity"]],
  gamma: ["Gamma: a positive amount", ["log", "inverse", "identity"]],
  beta: ["Beta: a proportion", ["logit", "probit", "cloglog"]],
  ordinal: ["Ordinal: ordered categories", ["logit", "probit", "cloglog"]],
};
export const LIFETIMES = {
  cox: ["Cox (likelihood only)", []],
  weibull: ["Weibull", []],
  exponential: ["Exponential", []],
  lognormal: ["Lognormal", []],
  loglogistic: ["Log-logistic", []],
};
const DISPERSED = ["gaussian", "student", "negbinomial", "gamma", "beta", "weibull", "lognormal", "loglogistic"];
const COUNTS = ["poisson", "negbinomial"];

function familyOf(analysis, { slots }) {
  const { family, bayes } = analysis.draft;
  const [suggested, reason] = suggestion(slots, analysis.columnOf(slots.outcome), bayes);
  const known = isTimes(slots) ? LIFETIMES : FAMILIES;
  const chosen = Object.hasOwn(known, family) ? family : suggested;
  const links = known[chosen][1];
  const link = links.includes(analysis.draft.link) ? analysis.draft.link : null;
  const linear = chosen === "gaussian" && !bayes && (link ?? "identity") === "identity";
  return { family: chosen, known, suggested, reason, links, link, linear };
}

// The draft without the choices that are out of sight, and so must not act.
export function argumentsOf(analysis, state) {
  const { draft } = analysis;
  const { family, link, linear } = familyOf(analysis, state);
  const unranked = ([name]) => family === "ordinal" && analysis.column(name).term === state.slots.outcome && !draft.ordered.includes(name);
  const stated = Object.entries(draft.priors).filter(([name]) => !state.priorKeys || state.priorKeys.includes(name));
  return {
    ...draft,
    family,
    link,
    levels: Object.fromEntries(analysis.orders().filter((own) => !unranked(own))),
    weights: analysis.column(draft.weights)?.type === "number" ? draft.weights : null,
    method: linear ? draft.method : null,
    residual: linear ? draft.residual : null,
    dispersion: DISPERSED.includes(family) ? draft.dispersion : null,
    zero_inflation: COUNTS.includes(family) ? draft.zero_inflation : null,
    priors: draft.bayes ? Object.fromEntries(stated) : {},
  };
}

export function settings(analysis, state) {
  const { draft } = analysis;
  if (draft.family === familyOf(analysis, state).suggested) draft.family = null; // so it follows the outcome
  const set = (name, read = (value) => value || null) => (value) => {
    draft[name] = read(value);
    analysis.save();
  };
  const choose = (...how) => (value) => {
    set(...how)(value);
    node.update();
  };

  const main = live("div", () => {
    const { family, known, suggested, reason } = familyOf(analysis, state);
    const names = Object.entries(known).map(([name, [label]]) => [name, label]);
    const pick = choose("family", (value) => (value === suggested ? null : value));
    const way = (label, bayes) => button(label, () => choose("bayes", Boolean)(bayes), { "aria-pressed": String(draft.bayes === bayes) });
    const column = analysis.columnOf(state.slots.outcome);
    const levels = family === "ordinal" && column?.type === "category" && (draft.ordered.includes(column.name) ? analysis.levels(column) : column.levels);
    const ordered = levels && (column.ordered || draft.ordered.includes(column.name));
    return [
      h(
        ".fields.wide",
        {},
        field("Family", select(names, family, pick, { key: "family" }), family === suggested && reason && `Suggested: ${reason}`),
        h(".field", {}, h("span", {}, "Fit by"), h(".toggle", { role: "group", "aria-label": "Fit by" }, way("Likelihood", false), way("Bayes", true))),
      ),
      levels && h(ordered ? ".inline" : ".inline.caution", {}, ordered ? levels.join(" < ") : `Set the order of ${column.name}, from lowest to highest.`, orderButton(column, levels, (order) => (analysis.order(column, order, true), node.update()))),
    ];
  });

  // Boxes outlast a redrawing, so that the caret stays where the user is typing.
  const side = (label, name, placeholder) => field(label, input(draft[name], set(name), { placeholder, key: name, onchange: () => priors.update() }));
  const number = (label, name, usual) => field(label, input(draft[name], set(name, (text) => (text ? Math.trunc(Number(text)) : usual)), { placeholder: usual, type: "number", min: 0, key: name }));
  const spread = side("Spread depends on", "dispersion", "~ sex");
  const zeros = side("Extra zeros", "zero_inflation", "~ 1");
  const residual = side("Correlated residuals", "residual", "ar1(time | id)");
  const sampling = [number("Draws per chain", "draws", 1000), number("Seed", "seed", 1)];
  const more = live(".fields", () => {
    const { family, links, link, linear } = familyOf(analysis, state);
    const numbers = analysis.table.columns.filter((own) => own.type === "number").map((own) => own.name);
    return [
      links.length > 0 && field("Link", select(links, link, choose("link"), { key: "link" })),
      linear && field("Method", select([["", "REML"], "ML", "ANOVA"], draft.method, set("method"), { key: "method" })),
      field("Weights", select([["", "None"], ...numbers], argumentsOf(analysis, state).weights, choose("weights"), { key: "weights" })),
      DISPERSED.includes(family) && spread,
      COUNTS.includes(family) && zeros,
      linear && residual,
      draft.bayes && sampling,
    ];
  });

  const priors = priorTable(analysis, state);
  const stated = ["link", "method", "weights", "dispersion", "zero_inflation", "residual"].some((name) => draft[name]);
  const node = h(".card", {}, main, priors, h("details", { open: stated }, h("summary", {}, "More options"), more));
  let warmed = null;
  node.update = () => {
    main.refresh();
    more.refresh();
    priors.update();
    state.onsettings?.();
    const wanted = { family: familyOf(analysis, state).family, bayes: draft.bayes };
    if (warmed !== (warmed = JSON.stringify(wanted))) call("POST", "warm", wanted).catch(() => {});
  };
  node.update();
  return node;
}

const PRIOR_HINTS = [
  "The defaults are weak, and follow the data's scale. Type over one, such as normal(0, 5) or exponential(1); empty it to go back.",
  'A prior that ends in "centred" is for the parameter as it would be if every predictor had mean zero. Without that word, it is for where the predictors are zero.',
];

function priorTable(analysis, state) {
  const { draft } = analysis;
  const [node, list, unused, error] = [h(".priors"), h("div"), h("div"), problem()];
  const boxes = new Map();
  const typed = (name) => Object.hasOwn(draft.priors, name);
  const row = (name) => {
    const change = (text) => {
      const others = Object.entries(draft.priors).filter(([own]) => own !== name);
      draft.priors = Object.fromEntries(text.trim() ? [...others, [name, text]] : others);
      analysis.save();
    };
    boxes.set(name, input(typed(name) ? draft.priors[name] : "", change, { onchange: () => node.update(), "aria-label": `Prior of ${name}` }));
    return h("label", {}, h("span", {}, name), boxes.get(name));
  };
  // A typed prior for a whole class, such as sigma, keeps a row. Boxes stay in place, since the user may be in one.
  const show = ({ priors, keys, fault }) => {
    const stated = Object.keys(draft.priors);
    const names = [...new Set([...Object.keys(priors), ...stated.filter((name) => keys.includes(name))])];
    if (JSON.stringify(names) !== JSON.stringify([...boxes.keys()])) {
      boxes.clear();
      fill(list, names.map(row));
    }
    for (const [name, box] of boxes) {
      if (typed(name) || box.value === priors[name]) continue;
      box.value = box.placeholder = priors[name];
      if (box === document.activeElement) box.select();
    }
    const gone = stated.filter((name) => !keys.includes(name)).map((name) => `Your prior for ${name}, ${draft.priors[name]}, is not used: this model has no such parameter.`);
    fill(unused, cautions(gone));
    state.priorKeys = keys;
    if (fault) throw new Error(fault);
  };
  let [asked, model] = [null, null];
  node.update = () => {
    const choices = draft.bayes && state.slots.outcome && { ...argumentsOf(analysis, state), priors: draft.priors };
    const question = JSON.stringify(choices);
    if (question === asked) return;
    asked = question;
    if (model !== (model = JSON.stringify(choices && { ...choices, priors: {} }))) {
      state.priorKeys = null;
      boxes.clear();
      fill(list);
      fill(unused);
      fill(node, choices && [h("h4", {}, "Priors"), PRIOR_HINTS.map((own) => h("p.hint", {}, own)), list, unused, error]);
    }
    if (!choices) return;
    state.priorsFound = error.watch(async () => {
      const { value } = await job("POST", `${analysis.path}/priors`, choices).catch((fault) => (question === asked ? Promise.reject(fault) : {}));
      if (question === asked) show(value);
    });
  };
  return node;
}
