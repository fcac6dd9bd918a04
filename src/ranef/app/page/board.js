// The variables, and the slots that take them. Drag one, or choose it and then its slot.

import { button, checkbox, chip, count, focusOn, h, input, live, select } from "./dom.js";
import { addInteraction, addTerm, eventTerm, marksEvents, refusal, removeTerm } from "./slots.js";

const MOST_LISTED = 200;
const MARKS = { number: "123", category: "abc", logical: "T/F", date: "date", empty: "–" };

// `state.slots` is changed in place, and then `changed` is called. While the typed formula has a
// fault the slots are behind it, so they refuse to change.
export function board(analysis, state, changed) {
  let chosen = null;
  let search = "";
  let complaint = null;

  const refresh = () => [variables, slots].forEach((own) => own.refresh());
  const edit = (change) => (value) => {
    if (state.faulty) return changed(false);
    change(value);
    complaint = null;
    changed(true);
    slots.refresh();
  };

  const variables = live(".variables", () => {
    const found = analysis.table.columns.filter((own) => own.name.toLowerCase().includes(search));
    return found.slice(0, MOST_LISTED).map((column) => {
      const choose = (event) => {
        [chosen, complaint] = [chosen === column ? null : column, null];
        refresh();
        if (chosen && !event.detail) focusOn(slots, state.slots.outcome ? "Fixed effects" : "Outcome"); // by keyboard
      };
      const ondragstart = (event) => {
        event.dataTransfer.setData("text/x-column", String(analysis.table.columns.indexOf(column)));
      };
      const about = column.shown ? `${column.shown[0]} to ${column.shown[2]}` : count(column.distinct, "level");
      const properties = { draggable: true, ondragstart, onclick: choose, key: column.name, title: `${column.name}: ${about}`, "aria-label": column.name, "aria-pressed": String(chosen === column) };
      return h("button.variable", properties, h("i", {}, MARKS[column.type]), h("span", {}, column.name));
    });
  });

  // Properties that make an element take a variable, by a drop or by a click.
  function taking(label, slot, place, part) {
    const take = (column) => {
      const reason = column ? refusal(state.slots, slot, column, part) : "First choose a variable on the left, or drag one here.";
      complaint = reason && { label, reason };
      if (!reason) {
        chosen = null;
        edit(place)(column);
      }
      refresh();
      if (!reason) focusOn(variables, column.name);
    };
    const over = (on) => (event) => {
      if (!event.dataTransfer.types.includes("text/x-column")) return;
      event.preventDefault();
      event.stopPropagation();
      event.currentTarget.classList.toggle("over", on);
      if (event.type === "drop") take(analysis.table.columns[event.dataTransfer.getData("text/x-column")]);
    };
    return { drop: { ondragover: over(true), ondragleave: over(false), ondrop: over(false) }, click: () => take(chosen) };
  }

  function complain(...labels) {
    return complaint && labels.includes(complaint.label) && h("p.error", { role: "alert" }, complaint.reason);
  }

  function slot(label, hint, kind, place, content, part, title = label) {
    const { drop, click } = taking(label, kind, place, part);
    const add = button(chosen ? "Put it here" : content.length ? "+" : hint, click, { className: "add", key: label, "aria-label": `Add to ${label}` });
    const area = h(".slot", { ...drop, role: "group", "aria-label": label, className: chosen ? "ready" : "" }, content, add);
    return h(".place", {}, h("h4", {}, title), area, complain(label));
  }

  const shown = (term) => term.map((own) => analysis.columnOf(own)?.name ?? own).join(" × ");

  function single(label, hint, name) {
    const own = state.slots[name];
    const place = (column) => {
      state.slots[name] = column.term;
      if (["event", "trials"].includes(name)) delete state.slots[name === "event" ? "trials" : "event"];
    };
    return slot(label, hint, name, place, own ? [chip(shown([own]), edit(() => delete state.slots[name]))] : []);
  }

  function eventValue() {
    const { event } = state.slots;
    const asks = (own) => event === own.term || event.startsWith(`${own.term} == `);
    const column = analysis.table.columns.find((own) => own.levels && asks(own));
    if (!column) return null;
    const usual = marksEvents(column) ? column.levels.at(-1) : null;
    const levels = column.levels.map((level) => [level === usual && event !== eventTerm(column, level) ? column.term : eventTerm(column, level), level]);
    const open = !levels.some(([term]) => term === event);
    const options = open ? [[event, "Choose…"], ...levels] : levels;
    const choice = select(options, state.slots.event, edit((term) => (state.slots.event = term)), { key: "event value" });
    return h(open ? "label.inline.caution" : "label.inline", {}, `The event happened where ${column.name} is`, choice);
  }

  function fixedChip(term) {
    const place = (column) => addInteraction(state.slots, term, column.term);
    const { drop, click } = taking("Fixed effects", "interaction", place, term);
    const cross = chosen && button(`× ${chosen.name}`, click, { className: "cross", key: `cross ${term}`, "aria-label": `Let ${chosen.name} interact with ${shown(term)}` });
    return Object.assign(chip(shown(term), edit(() => removeTerm(state.slots, term)), cross), drop);
  }

  const newGroup = (of) => state.slots.groups.push({ of, intercept: true, correlated: true, terms: [] });

  function groupCard(group) {
    const name = group.of.map((own) => shown([own])).reverse().join(" in ");
    const slope = (column) => {
      addTerm(group, [column.term]);
      addTerm(state.slots, [column.term]); // or the slopes would have to average zero
    };
    const remove = edit(() => state.slots.groups.splice(state.slots.groups.indexOf(group), 1));
    const tick = (label, property) => checkbox(label, group[property], edit((on) => (group[property] = on)), { key: `${property} ${name}` });
    const slopes = group.terms.map((term) => chip(shown(term), edit(() => {
      removeTerm(group, term);
      group.intercept ||= !group.terms.length;
    })));
    return h(
      ".group",
      {},
      h(".inline", {}, h("b", {}, name), group.terms.length > 0 && [tick("Own intercepts", "intercept"), tick("Correlated", "correlated")], button("×", remove, { className: "quiet end", "aria-label": `Remove the grouping ${name}` })),
      h(
        ".pair",
        {},
        slot(`Slopes by ${name}`, "An effect that differs by group", "slope", slope, slopes, group, "Slopes"),
        slot(`Nested in ${name}`, "Smaller groups inside these", "group", (column) => newGroup([...group.of, column.term]), [], group, "Nested inside"),
      ),
    );
  }

  const slots = live(".slots", () => {
    const { terms, extras, groups, event, intercept } = state.slots;
    const others = extras.map((own) => chip(own, edit(() => extras.splice(extras.indexOf(own), 1))));
    const none = intercept ? [] : [chip("no intercept", edit(() => (state.slots.intercept = true)))];
    return [
      h(".trio", {}, single("Outcome", "What to explain", "outcome"), single("Event", "If it is a time", "event"), single("Out of", "If it counts successes", "trials")),
      event && [eventValue(), single("Entry", "If follow-up starts late: the time when it does", "entry")],
      slot("Fixed effects", "Predictors. Drop one on another for their interaction", "fixed", (column) => addTerm(state.slots, [column.term]), [...none, ...terms.map(fixedChip), ...others]),
      slot("Grouping factors", "Subjects, schools or sites. Several are crossed", "group", (column) => newGroup([column.term]), []),
      groups.map(groupCard),
    ];
  });

  const find = input("", (text) => ((search = text.toLowerCase()), variables.refresh()), { type: "search", placeholder: "Find", "aria-label": "Find a variable" });
  const onkeydown = (event) => {
    if (event.key !== "Escape" || !chosen) return;
    const { name } = chosen;
    chosen = null;
    refresh();
    focusOn(variables, name);
  };
  const list = h(".card.list", { onkeydown }, h("h3", {}, "Variables"), h("p.hint", {}, "Drag one to a slot, or click it and then the slot."), analysis.table.columns.length > 15 && find, variables);
  return { list, slots: Object.assign(slots, { onkeydown }) };
}
