// The second step: build a model, and run it.

import { board } from "./board.js";
import { button, cautions, empty, field, fill, h, input, live, picture, problem, sections, select } from "./dom.js";
import { call, job } from "./server.js";
import { argumentsOf, settings } from "./settings.js";
import { formulaOf, noSlots } from "./slots.js";

const TYPING = 250;

export function modelStep(analysis) {
  const node = h(".step", {}, h("p.hint", {}, "Reading…"));
  const back = h("a.button", { href: analysis.link("data") }, "Go to the data");
  analysis.read().then(
    () => builder(analysis).then((content) => fill(node, content)),
    (error) => fill(node, empty("The file could not be read", error.message, back)),
  );
  return node;
}

// The server's parser needs an outcome, which slots may not have yet.
async function slotsOf(formula) {
  if (!formula.trim()) return noSlots();
  const headless = formula.trim().startsWith("~");
  const slots = await call("POST", "slots", { formula: headless ? `\` \` ${formula}` : formula });
  return headless ? { ...slots, outcome: undefined } : slots;
}

async function builder(analysis) {
  const { draft } = analysis;
  const [formulaError, runError] = [problem(), problem()];
  const state = { slots: noSlots() };
  const parse = () =>
    formulaError.watch(async () => {
      const { formula } = draft;
      const slots = await slotsOf(formula).catch((error) => error);
      if (formula !== draft.formula) return;
      if ((state.faulty = slots instanceof Error)) throw slots;
      state.slots = slots;
    });
  await parse();

  const settle = () => {
    runError.textContent = "";
    analysis.save();
    options.update();
  };
  const { list, slots } = board(analysis, state, (done) => {
    if (!done) {
      runError.textContent = "Correct the formula first, or empty it. Then the slots can change.";
      return text.focus();
    }
    text.value = draft.formula = formulaOf(state.slots);
    formulaError.textContent = "";
    settle();
  });

  let [timer, following] = [null, null];
  const follow = () => {
    clearTimeout(timer);
    timer = null;
    following = parse().then(slots.refresh).then(settle);
  };
  const typed = (formula) => {
    draft.formula = formula;
    clearTimeout(timer);
    timer = setTimeout(follow, TYPING);
  };
  const text = input(draft.formula, typed, { className: "formula", placeholder: "outcome ~ predictor + (1 | group)", onkeydown: (event) => event.key === "Enter" && !event.isComposing && go.click() });

  const run = async () => {
    if (timer) follow();
    await following; // or the family would suit the formula as it was
    if (formulaError.textContent) return text.focus();
    if (!state.slots.outcome) throw new Error("Choose an outcome first.");
    await state.priorsFound;
    const model = await job("POST", `${analysis.path}/models`, argumentsOf(analysis, state)).catch((error) => {
      if (!go.isConnected) analysis.onproblem(`The model did not run. ${error.message}`);
      throw error;
    });
    if (!analysis.models.some((own) => own.id === model.id)) analysis.models.push(model);
    if (go.isConnected || location.hash === analysis.link("results")) location.hash = analysis.link("results", model.id);
  };
  const go = button("Run", () => runError.watch(run, go), { className: "primary large" });
  const options = settings(analysis, state);
  const curves = live("div", () => state.slots.event && kaplanMeier(analysis, state));
  // Curves stay until something that they show has changed.
  const shown = () => JSON.stringify([state.slots.entry, state.slots.outcome, state.slots.event, draft.weights]);
  let drawn = shown();
  state.onsettings = () => (drawn !== (drawn = shown()) || !curves.querySelector("figure")) && curves.refresh();
  const footer = h(".card.run", {}, formulaError, runError, h(".inline", {}, field("Formula", text), go));
  return h(".builder", {}, list, h(".stack", {}, h(".card", {}, slots), options, curves, footer));
}

function kaplanMeier(analysis, state) {
  const [error, result] = [problem(), h("div")];
  const few = analysis.table.columns.filter((own) => own.term && own.distinct > 1 && own.distinct <= 20 && !state.slots.event.startsWith(own.term));
  let by = few.find((own) => state.slots.terms.some((term) => term.includes(own.term)))?.term ?? "";
  const draw = async () => {
    const from = scrollY;
    const formula = formulaOf({ ...state.slots, ...noSlots(), terms: by ? [[by]] : [] });
    const { value, warnings } = await job("POST", `${analysis.path}/kaplan-meier`, { ...argumentsOf(analysis, state), formula });
    fill(result, cautions(warnings), picture(value.picture, "Kaplan-Meier curves"), sections(value.summary.slice(1, 2)));
    await result.querySelector("img").decode();
    if (scrollY === from && [go, document.body].includes(document.activeElement)) result.scrollIntoView({ block: "nearest" }); // unless the user has moved on
  };
  const choice = select([["", "All rows together"], ...few.map((own) => [own.term, own.name])], by, (term) => (by = term));
  const go = button("Draw Kaplan-Meier curves", () => error.watch(draw, go));
  return h(".card", {}, h("h3", {}, "Look before you model"), h(".fields", {}, field("A curve for each", choice), go), error, result);
}
