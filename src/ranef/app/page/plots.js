// Any of a model's plots, on request.

import { cautions, field, fill, h, live, picture, problem, select } from "./dom.js";
import { job } from "./server.js";
import { LIFETIMES } from "./settings.js";

// Each kind's label, its options, and what the model must have.
const KINDS = {
  curves: ["All groups over the population", ["group", "x", "by"], ["groups", "distribution"]],
  survival: ["Survival curves", ["by"], ["times"]],
  means: ["Means and interactions", ["x", "by"], ["predictors"]],
  coefficients: ["Coefficients", [], []],
  effects: ["Group effects", ["group", "total"], ["groups"]],
  groups: ["A panel for each group", ["group", "x", "by"], ["panels", "distribution"]],
  pooling: ["Complete, no and partial pooling", ["group", "x"], ["groups", "distribution"]],
  densities: ["Predictions for each group and a new one", ["group", "at", "new"], ["factors", "distribution"]],
  residuals: ["Residuals", ["x"], []],
  qq: ["Normal quantiles", [], []],
  predictive_check: ["Data beside simulations", [], ["distribution"]],
  prior_check: ["What the priors allow", [], ["bayes"]],
  trace: ["Traces", [], ["bayes"]],
  ranks: ["Ranks", [], ["bayes"]],
  diagram: ["The model as a diagram", [], []],
};

export function traits({ choices, groupings, inputs, ids }) {
  const predictors = inputs.filter((own) => !ids.includes(own));
  return {
    ids,
    names: predictors,
    predictors: predictors.length > 0,
    groups: Object.keys(groupings).length > 0,
    times: choices.family in LIFETIMES,
    distribution: choices.family !== "cox",
    bayes: choices.bayes,
  };
}

export function plotView(analysis, model, path) {
  const [node, error] = [h("div", {}, h("p.hint", {}, "Reading…")), problem()];
  error.watch(async () => fill(node, plotForm(await analysis.tableOf(model), model, path)));
  return [node, error];
}

// The columns outside the model that could name groups: categories, and then whole numbers.
function otherLabels(columns, { choices, inputs }) {
  const outcome = choices.formula.split("~")[0].match(/`[^`]*`|[\p{L}\p{N}_.]+/gu) ?? [];
  const others = columns.filter((own) => own.distinct > 1 && !inputs.includes(own.name) && !outcome.includes(own.term));
  return [...others.filter((own) => own.type === "category"), ...others.filter((own) => own.whole && own.levels)].map((own) => own.name);
}

function plotForm({ columns }, model, path) {
  const groupings = Object.keys(model.groupings);
  const categories = traits(model).names.filter((name) => columns.some((own) => own.name === name && own.type === "category"));
  const factors = [...new Set([...groupings, ...categories])];
  const panels = [...new Set([...factors, ...otherLabels(columns, model)])];
  const has = { ...traits(model), factors: factors.length > 0, panels: panels.length > 0 };
  const kinds = Object.entries(KINDS).filter(([, [, , needs]]) => needs.every((own) => has[own]));
  const wanted = { kind: kinds[0][0], at: {} };
  const [error, result] = [problem(), h("div")];
  const offers = (name) => KINDS[wanted.kind][1].includes(name);
  const groups = () => ({ groups: panels, densities: factors })[wanted.kind] ?? groupings;
  // A fixed factor has to be named as the group, and then takes no other part.
  const fixed = () => {
    const group = groups().includes(wanted.group) ? wanted.group : groups()[0];
    return offers("group") && !groupings.includes(group) ? group : null;
  };
  const free = () => has.names.filter((name) => name !== fixed());
  let latest = null;
  const draw = () =>
    error.watch(async () => {
      const [label, options] = KINDS[wanted.kind];
      const among = (names, name) => names.includes(name) && name;
      const at = Object.fromEntries(Object.entries(wanted.at).filter(([name, own]) => own && free().includes(name)));
      const stated = { ...wanted, at, group: fixed() ?? among(groupings, wanted.group), x: among(free(), wanted.x), by: among(free(), wanted.by) };
      const drawing = (latest = Object.fromEntries(["kind", ...options].map((own) => [own, stated[own] || null])));
      result.classList.add("stale");
      const { value, warnings } = await job("POST", `${path}/plot`, drawing);
      if (drawing !== latest) return;
      fill(result, cautions(warnings), picture(value, label));
      result.classList.remove("stale");
    });
  const set = (name) => (value) => {
    wanted[name] = value;
    draw();
  };
  const choose = (label, name, options, valid) =>
    field(label, select(options, valid ? wanted[name] : null, (value) => {
      set(name)(value);
      controls.refresh();
    }, { key: name }));
  const hold = (name) => {
    const onchange = ({ target }) => {
      wanted.at = { ...wanted.at, [name]: target.value.trim() };
      draw();
    };
    return field(`At ${name}`, h("input", { placeholder: "Typical", value: Object.hasOwn(wanted.at, name) ? wanted.at[name] : "", onchange }));
  };
  const controls = live(".fields", () => {
    const choice = (label, name, values, ...first) => offers(name) && values.length > 1 && choose(label, name, [...first, ...values], values.includes(wanted[name]));
    const automatic = ["", "Automatic"];
    return [
      choose("Plot", "kind", kinds.map(([kind, [label]]) => [kind, label]), true),
      choice("Grouping", "group", groups()),
      choice("Along", "x", free(), automatic),
      choice("By", "by", free(), automatic),
      offers("at") && free().slice(0, 8).map(hold),
      offers("new") && !fixed() && field("Call the new group", h("input", { placeholder: "a new one", maxLength: 200, value: wanted.new ?? "", onchange: ({ target }) => set("new")(target.value.trim()) })),
      offers("total") && field("Show", select([["", "Deviations from the population"], ["total", "Each group's own coefficients"]], wanted.total ? "total" : "", (value) => set("total")(Boolean(value)))),
    ];
  });
  draw();
  return [controls, error, result];
}
