// The open analysis: its record on the server, the user's choices, and its table.

import { call, job } from "./server.js";

export class Analysis {
  table = null;
  warnings = [];
  onproblem = () => {};
  #previewed = null;
  #saving = Promise.resolve();
  #reading = Promise.resolve();

  constructor(id, record) {
    this.id = id;
    this.path = `analyses/${id}`;
    this.name = record.name;
    this.fileName = record.file_name;
    this.draft = record.draft;
    this.models = record.models;
    this.compared = record.compared;
  }

  static async open(id) {
    return new Analysis(id, await call("GET", `analyses/${id}`));
  }

  link(step, ...rest) {
    return ["#", this.id, step, ...rest].join("/");
  }

  // In order, so that an earlier state never overwrites a later one.
  save() {
    const send = () => call("PATCH", this.path, { name: this.name, draft: this.draft });
    this.#saving = this.#saving.then(send).catch((error) => this.onproblem(`Your last change is not saved. ${error.message}`));
    return this.#saving;
  }

  // Whether a model has come or gone, as when a run outlived the page that began it.
  async reload() {
    const { models } = await call("GET", this.path);
    const ids = (list) => list.map((own) => own.id).join();
    const changed = ids(models) !== ids(this.models);
    if (changed) this.models = models;
    return changed;
  }

  // `change` turns the options into new ones. They are kept only if the file can be read with them.
  // Reads take turns, so each starts from the last one's options.
  read(change = (reading) => reading) {
    const next = async () => {
      const reading = change(this.draft.reading);
      if (JSON.stringify(reading) === this.#previewed) return;
      const { value, warnings } = await job("POST", `${this.path}/preview`, reading);
      [this.table, this.warnings, this.draft.reading] = [value, warnings, reading];
      this.#previewed = JSON.stringify(reading);
      await this.save();
    };
    return (this.#reading = this.#reading.then(next, next));
  }

  // As a model saw it, whatever the draft has become.
  async tableOf({ choices: { reading } }) {
    if (JSON.stringify(reading) === this.#previewed) return this.table;
    return (await job("POST", `${this.path}/preview`, reading)).value;
  }

  column(name) {
    return this.table?.columns.find((own) => own.name === name);
  }

  columnOf(term) {
    return this.table?.columns.find((own) => own.term === term);
  }

  // In the user's order. That order also keeps the levels that a filter hides for now.
  levels({ name, levels }) {
    if (!levels || !Object.hasOwn(this.draft.levels, name)) return levels;
    return [...new Set([...this.draft.levels[name].filter((own) => levels.includes(own)), ...levels])];
  }

  order({ name }, levels, whole) {
    const { draft } = this;
    const earlier = Object.hasOwn(draft.levels, name) ? draft.levels[name] : [];
    draft.levels = { ...draft.levels, [name]: [...new Set([...levels, ...earlier])] };
    draft.ordered = [...draft.ordered.filter((own) => own !== name), ...(whole ? [name] : [])];
    this.save();
  }

  // For the columns that are categories now.
  orders() {
    const stated = (own) => Object.hasOwn(this.draft.levels, own.name) && own.levels && !own.shown;
    const whole = (own) => [own.name, [...new Set([...this.draft.levels[own.name], ...own.levels])]];
    return this.table.columns.filter(stated).map(whole);
  }
}
