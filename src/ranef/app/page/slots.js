// The slots of a model: the formula that they make, what each can take, and the likely family.
// An entry is a variable as a formula spells it, and a term is a list of those.

const MOST_FIXED_LEVELS = 200;
const MOST_SLOPE_LEVELS = 20;
const MOST_CATEGORIES = 20;

export function noSlots() {
  return { intercept: true, terms: [], extras: [], groups: [] };
}

export function formulaOf(slots) {
  const { outcome, entry, event, trials } = slots;
  const sum = ({ intercept, terms }) => [...(intercept ? [] : ["0"]), ...terms.map((term) => term.join(":"))];
  const bars = slots.groups.map((own) => `(${[...(own.intercept ? ["1"] : []), ...sum(own)].join(" + ")} ${own.correlated ? "|" : "||"} ${own.of.join(":")})`);
  const right = [...sum(slots), ...slots.extras, ...bars].join(" + ");
  if (!outcome) return right && `~ ${right}`;
  const times = `Surv(${[entry, outcome, event].filter(Boolean).join(", ")})`;
  return `${event ? times : trials ? `cbind(${outcome}, ${trials} - ${outcome})` : outcome} ~ ${right || "1"}`;
}

export function sameTerm(a, b) {
  return a.length === b.length && a.every((own) => b.includes(own));
}

export function addTerm(part, term) {
  if (!part.terms.some((own) => sameTerm(own, term))) part.terms.push(term);
}

// With every term below it, as * does.
export function addInteraction(part, term, variable) {
  const subsets = term.reduce((found, own) => [...found, ...found.map((subset) => [...subset, own])], [[]]);
  for (const subset of subsets) addTerm(part, [...subset, variable]);
  part.terms.sort((a, b) => a.length - b.length);
}

export function removeTerm(part, term) {
  part.terms = part.terms.filter((own) => !term.every((variable) => own.includes(variable)));
}

// Other event columns need the user to say which value is the event.
export function marksEvents(column) {
  return column.type === "logical" || ["0,1", "1,2"].includes(String(column.levels));
}

export function eventTerm(column, level) {
  const mark = level.includes('"') ? "'" : '"';
  return `${column.term} == ${column.type === "number" ? level : mark + level + mark}`;
}

export function isTimes(slots) {
  return Boolean(slots.event) || /^(Surv|Interval)\(/.test(slots.outcome ?? "");
}

// Why this slot cannot take this column, or nothing. `part` is the term or the group that it would join.
export function refusal(slots, slot, column, part) {
  const { name, term, type, distinct } = column;
  const labels = type === "category";
  if (!term) return `${name} has a back quote in its name, which a formula cannot hold. Rename it in the file.`;
  if (distinct < (slot === "trials" ? 1 : 2)) return `${name} ${distinct ? "is the same in every row" : "is empty"}, so it says nothing.`;
  if (slot !== "outcome" && term === slots.outcome) return `${name} is the outcome.`;
  const reasons = {
    outcome: [
      [type === "date", "holds dates. An outcome is a measurement, a count or a category"],
      [labels && distinct > MOST_CATEGORIES, `is text with ${distinct} different values. If it should be numbers, change its type under Data`],
      [slots.terms.some((own) => own.includes(term)), "is a fixed effect. Remove it there first"],
    ],
    event: [[distinct > 8 || type === "date", `has ${distinct} different values. An event column says whether each time ended in the event`]],
    entry: [[type !== "number", "does not hold numbers, so it cannot be a time"]],
    trials: [[type !== "number" || !column.whole || column.low < 0, "does not hold counts, so it cannot be the number of trials"]],
    fixed: [
      [labels && distinct > MOST_FIXED_LEVELS, `has ${distinct} levels. Make it a grouping factor instead`],
      [slots.terms.some((own) => sameTerm(own, [term])), "is there already"],
    ],
    interaction: [[part?.includes?.(term), "cannot interact with itself"]],
    group: [
      [distinct === column.present, "differs in every row, so it forms no groups"],
      [type === "number" && !column.whole && distinct > column.present / 3, "looks like a measurement, not a label of groups. Make it a fixed effect"],
      [part?.of?.includes(term), "cannot be nested in itself"],
      [slots.groups.some((own) => sameTerm(own.of, [...(part?.of ?? []), term])), "is there already"],
    ],
    slope: [
      [part?.of?.includes(term), "forms these groups, so it does not vary within them"],
      [labels && distinct > MOST_SLOPE_LEVELS, `has ${distinct} levels, too many for a slope each. Nest it in this group instead`],
      [part?.terms?.some((own) => sameTerm(own, [term])), "is there already"],
    ],
  };
  const found = reasons[slot].find(([applies]) => applies);
  return found && `${name} ${found[1]}.`;
}

// A family, and the reason for it.
export function suggestion(slots, column, bayes) {
  if (isTimes(slots)) return [bayes || !slots.event ? "weibull" : "cox", "The outcome is a time to an event."];
  if (slots.trials || slots.outcome?.startsWith("cbind(")) return ["binomial", "The outcome counts successes in trials."];
  if (!column) return ["gaussian", ""];
  const { name, type, distinct, whole, low, high } = column;
  if (distinct === 2 && (type !== "number" || (low === 0 && high === 1))) return ["binomial", `${name} has two values.`];
  if (distinct === 2) return ["gaussian", `${name} has two numbers. If they are codes, make it a category under Data.`];
  if (type !== "number") return ["ordinal", `${name} has ${distinct} categories. They must have an order.`];
  if (whole && low >= 1 && high <= 7 && distinct > 2) return ["ordinal", `${name} looks like a rating.`];
  if (whole && low === 0) return ["poisson", `${name} looks like a count.`];
  if (low > 0 && high < 1) return ["beta", `${name} looks like a proportion.`];
  return ["gaussian", `${name} looks like a measurement.`];
}
