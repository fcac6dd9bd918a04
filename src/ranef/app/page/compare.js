// Several models, tested against each other and side by side.

import { button, cautions, checkbox, fill, grid, h, picture, problem } from "./dom.js";
import { job } from "./server.js";

const READINGS = {
  fits: "Lower AIC and BIC are better. A p-value tests a model against the one above it, where one is a special case of the other.",
  posteriors: "A higher elpd predicts new rows better. Where a difference is small beside its standard error, the data cannot decide. A weight is the model's share in the mixture that predicts best, and can be 0 for a good model that others resemble.",
};

const ACCURACY =
  "MAE is the median absolute error. Outside counts the rows beyond their 95% prediction interval, and coverage is the share within it. The models have seen these rows, so this favours the more flexible. Coverage is always high where outcomes are few, and heavily censored times have no MAE.";

function about({ family, bayes, dispersion, zero_inflation, residual, reading: { sheet, keep } }) {
  const sides = Object.entries({ spread: dispersion, "extra zeros": zero_inflation, residuals: residual }).map(([name, own]) => own && `${name} ${own}`);
  return [family, bayes && "Bayes", ...sides, sheet, ...keep.map((own) => own.join(" "))].filter(Boolean).join(", ");
}

export function compareView(analysis) {
  const known = analysis.compared.filter((id) => analysis.models.some((own) => own.id === id));
  const chosen = new Set(known.length > 1 ? known : analysis.models.slice(-2).map((own) => own.id));
  const [error, result] = [problem(), h(".answer")];
  const compare = async () => {
    fill(result);
    const models = analysis.models.filter((own) => chosen.has(own.id));
    const { value, warnings } = await job("POST", `${analysis.path}/compare`, { models: models.map((own) => own.id) });
    analysis.compared = value.tests ? [...chosen] : [];
    const reading = READINGS[models[0].choices.bayes ? "posteriors" : "fits"];
    fill(
      result,
      cautions([...warnings, value.refusal].filter(Boolean)),
      value.tests && [h("h3", {}, "Which does better"), grid(value.tests), h("p.hint", {}, reading), picture(value.picture, "Comparison")],
      value.accuracy && [h("h3", {}, "How near the predictions come"), grid(value.accuracy), h("p.hint", {}, ACCURACY)],
      h("h3", {}, "Side by side"),
      grid(value.alongside),
      h("p.hint", {}, "Standard errors, or a posterior's sds, are in brackets. Each score here is by the model's own method, so ", value.tests ? "use those above to choose." : "they cannot rank these models."),
    );
  };
  const box = (model) =>
    checkbox([h("b", {}, model.name), h("span.code", {}, model.choices.formula), h("span.hint", {}, about(model.choices))], chosen.has(model.id), (on) => chosen[on ? "add" : "delete"](model.id));
  const go = button("Compare these", () => error.watch(compare, go), { className: "primary" });
  go.click();
  return h(".card", {}, h(".choices", {}, analysis.models.map(box)), go, error, result);
}
