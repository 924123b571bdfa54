// Keeping the checks and the rows in step with the form.

import { cancel } from "./api.js";
import { refreshChecks } from "./checks.js";
import { $ } from "./dom.js";
import { refreshRows } from "./rows.js";

const TYPING_PAUSE_MS = 200;
let timer;

export function refreshPreview(isTyping = false) {
  clearTimeout(timer);
  cancel("check", "rows");
  $("checked").ariaBusy = $("rows").ariaBusy = true;
  $("try_status").querySelector(".fault")?.remove();
  timer = setTimeout(() => {
    if ($("preview").hidden) return;  // The rows are not read yet, and each request would wait for them or retry.
    refreshChecks();
    refreshRows();
  }, isTyping ? TYPING_PAUSE_MS : 0);
}
