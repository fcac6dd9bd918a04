// Any of a model's plots, on request.

import { cautions, field, fill, h, live, picture, problem, select } from "./dom.js";
import { job } from "./server.js";

// Each kind's label, its options, and what the model must have.
const KINDS = {
  curves: ["All groups over the population", ["group", "x", "by"], ["groups", "distribution"]],
  survival: ["Survival curves", ["by"], ["times"]],
  means: ["Means and interactions", ["x", "by"], ["predictors"]],
  coefficients: ["Coefficients", [], []],
  effects: ["Group effects", ["group"], ["groups"]],
  groups: ["A panel for each group", ["group", "x", "by"], ["groups", "distribution"]],
  pooling: ["Complete, no and partial pooling", ["group", "x"], ["groups", "distribution"]],
  densities: ["Predictions for each group and a new one", ["group", "at"], ["groups", "distribution"]],
  residuals: ["Residuals", ["x"], []],
  qq: ["Normal quantiles", [], []],
  predictive_check: ["Data beside simulations", [], ["distribution"]],
  prior_check: ["What the priors allow", [], ["bayes"]],
  trace: ["Traces", [], ["bayes"]],
  ranks: ["Ranks", [], ["bayes"]],
  diagram: ["The model as a diagram", [], []],
};
const LIFETIMES = ["cox", "weibull", "exponential", "lognormal", "loglogistic"];

export function traits({ choices, groupings, inputs, ids }) {
  const predictors = inputs.filter((own) => !ids.includes(own));
  return {
    ids,
    names: predictors,
    predictors: predictors.length > 0,
    groups: Object.keys(groupings).length > 0,
    times: LIFETIMES.includes(choices.family),
    distribution: choices.family !== "cox",
    bayes: choices.bayes,
  };
}

export function plotView(_, model, path) {
  const has = traits(model);
  const kinds = Object.entries(KINDS).filter(([, [, , needs]]) => needs.every((own) => has[own]));
  const wanted = { kind: kinds[0][0], at: {} };
  const [error, result] = [problem(), h("div")];
  let latest = null;
  const draw = () =>
    error.watch(async () => {
      const [label, options] = KINDS[wanted.kind];
      const stated = { ...wanted, at: Object.fromEntries(Object.entries(wanted.at).filter(([, own]) => own)) };
      const drawing = (latest = Object.fromEntries(["kind", ...options].map((own) => [own, stated[own] || null])));
      result.classList.add("stale");
      const { value, warnings } = await job("POST", `${path}/plot`, drawing);
      if (drawing !== latest) return;
      fill(result, cautions(warnings), picture(value, label));
      result.classList.remove("stale");
    });
  const choose = (label, name, options) =>
    field(label, select(options, wanted[name], (value) => {
      wanted[name] = value;
      controls.refresh();
      draw();
    }, { key: name }));
  const hold = (name) => {
    const onchange = ({ target }) => {
      wanted.at = { ...wanted.at, [name]: target.value.trim() };
      draw();
    };
    return field(`At ${name}`, h("input", { placeholder: "Typical", value: Object.hasOwn(wanted.at, name) ? wanted.at[name] : "", onchange }));
  };
  const controls = live(".fields", () => {
    const offers = (name) => KINDS[wanted.kind][1].includes(name);
    const [groupings, automatic] = [Object.keys(model.groupings), ["", "Automatic"]];
    return [
      choose("Plot", "kind", kinds.map(([kind, [label]]) => [kind, label])),
      offers("group") && groupings.length > 1 && choose("Grouping", "group", groupings),
      offers("x") && has.names.length > 1 && choose("Along", "x", [automatic, ...has.names]),
      offers("by") && has.names.length > 1 && choose("By", "by", [automatic, ...has.names]),
      offers("at") && has.names.slice(0, 8).map(hold),
    ];
  });
  draw();
  return [controls, error, result];
}
