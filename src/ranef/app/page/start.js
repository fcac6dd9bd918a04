// Start an analysis from a file or an example.

import { h, problem } from "./dom.js";
import { call } from "./server.js";

export function startPage({ examples, limit }) {
  const error = problem();
  const megabytes = `${limit / 1e6} MB`;
  const begin = (path, body) =>
    error.watch(async () => {
      if (body?.size > limit) throw new Error(`${body.name} is over the limit of ${megabytes}. Keep fewer columns, or use ranef from Python.`);
      zone.classList.add("busy");
      const { id } = await call("POST", path, body).finally(() => zone.classList.remove("busy"));
      location.hash = `#/${id}/data`;
    });
  const upload = (file) => file && begin(`analyses?name=${encodeURIComponent(file.name)}`, file);
  const zone = h(
    "label.drop",
    {
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      ondrop: (event) => upload(event.dataTransfer.files[0]),
    },
    h("input", { type: "file", onchange: (event) => upload(event.target.files[0]) }),
    h("b", {}, "Drop a file here, or choose one"),
    h("span", {}, `Excel, CSV and other text, SPSS, Stata, SAS or Parquet, up to ${megabytes}. It stays on this computer.`),
  );
  const card = ([name, about]) =>
    h("button.example", { onclick: () => begin(`examples/${name}`), title: about }, h("b", {}, name), h("span", {}, about));
  return h(
    ".start",
    {},
    h("h1", {}, "From a table to an explained model"),
    h("p.lead", {}, "For grouped data: pupils in schools, trials in subjects, patients in clinics."),
    zone,
    error,
    h("h2", {}, "Or try an example"),
    h(".examples", {}, Object.entries(examples).map(card)),
  );
}
