// The open analysis: its record on the server, the user's choices, and its table.

import { call, job } from "./server.js";

export class Analysis {
  table = null;
  warnings = [];
  onproblem = () => {};
  #previewed = null;
  #saving = Promise.resolve();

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
    this.#saving = this.#saving.then(send).catch((error) => this.onproblem(error));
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

  // The choices change only if the file can be read with them.
  async read(reading = this.draft.reading) {
    const wanted = JSON.stringify(reading);
    if (wanted === this.#previewed) return;
    const { value, warnings } = await job("POST", `${this.path}/preview`, reading);
    [this.table, this.warnings, this.#previewed, this.draft.reading] = [value, warnings, wanted, reading];
    this.#fitLevels();
    await this.save();
  }

  column(name) {
    return this.table?.columns.find((own) => own.name === name);
  }

  columnOf(term) {
    return this.table?.columns.find((own) => own.term === term);
  }

  levels(column) {
    return Object.hasOwn(this.draft.levels, column.name) ? this.draft.levels[column.name] : column.levels;
  }

  order(column, levels) {
    this.draft.levels = { ...this.draft.levels, [column.name]: levels };
    this.save();
  }

  // A filter or another sheet may take levels away, or bring new ones.
  #fitLevels() {
    const kept = Object.entries(this.draft.levels).flatMap(([name, order]) => {
      const column = this.column(name);
      if (!column?.levels || !["category", "logical"].includes(column.type)) return [];
      return [[name, [...new Set([...order.filter((own) => column.levels.includes(own)), ...column.levels])]]];
    });
    this.draft.levels = Object.fromEntries(kept);
  }
}
