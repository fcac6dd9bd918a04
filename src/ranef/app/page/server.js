// Talk to the server, and show the work that it is doing.

import { button, fill, h } from "./dom.js";

const POLL = 300;
const QUIET_SECONDS = 0.4;
let token = localStorage.getItem("token") ?? "";
let pending = 0;
let watching = false;

export async function connect(key) {
  token = key ?? token;
  const session = await call("POST", "session");
  localStorage.setItem("token", (token = session.token));
  return session;
}

async function send(method, path, body) {
  const plain = body !== undefined && !(body instanceof Blob);
  const headers = { Authorization: `Bearer ${token}`, ...(plain && { "Content-Type": "application/json" }) };
  const request = { method, headers, body: plain ? JSON.stringify(body) : body };
  const response = await fetch(`/api/${path}`, request).catch(() => {
    throw new Error("ranef is not running. Start it again with `ranef app`, and open its new link.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? "That did not work."), { cancelled: response.status === 409 });
}

// An answer redraws the page, so it waits while a button is held down. That click would be lost.
let press = null;
addEventListener("pointerdown", ({ target, button }) => {
  if (!button && target.closest("button")) press ??= Promise.withResolvers();
});
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, () => {
    if (press) setTimeout(press.resolve); // after the click
    press = null;
  });
}

export function call(method, path, body, read = (response) => response.json()) {
  return send(method, path, body).then(read).finally(() => press?.promise);
}

// For requests that may take long. They show their progress, and can be cancelled.
export async function job(method, path, body, read) {
  pending += 1;
  watchWork();
  try {
    return await call(method, path, body, read);
  } finally {
    if ((pending -= 1) === 0) show([]);
  }
}

export function file(path, type) {
  return job("GET", path, undefined, async (response) => new Blob([await response.blob()], { type }));
}

export async function download(path, name) {
  const href = URL.createObjectURL(await file(path, "application/octet-stream"));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Follows the server's jobs until there are none.
export async function watchWork() {
  if (watching) return;
  watching = true;
  let jobs;
  do {
    await new Promise((resolve) => setTimeout(resolve, POLL));
    const before = jobs;
    jobs = await call("GET", "work").catch(() => []);
    if (!before?.every((old) => jobs.some((own) => own.id === old.id))) dispatchEvent(new Event("jobended"));
    show(jobs.filter((own) => own.seconds > QUIET_SECONDS));
  } while (jobs.length || pending);
  watching = false;
}

// A row stays in place while its job lasts, so that a click on its button is never lost.
const rows = new Map();

function show(jobs) {
  for (const [id, row] of rows) {
    if (jobs.some((own) => own.id === id)) continue;
    row.remove();
    rows.delete(id);
  }
  for (const own of jobs) {
    if (!rows.has(own.id)) {
      const cancel = button("Cancel", () => call("DELETE", `work/${own.id}`));
      rows.set(own.id, h(".job", {}, h("b", {}, own.label), cancel, h("progress"), h("small")));
      document.getElementById("work").append(rows.get(own.id));
    }
    const [, , bar, note] = rows.get(own.id).children;
    if (own.share === null) bar.removeAttribute("value");
    else bar.value = own.share;
    fill(note, [own.task, `${own.seconds.toFixed(0)} s`].filter(Boolean).join(", "));
  }
}
