// The draft's checks, and the command that evaluates it.

import { askLatest, cancel } from "./api.js";
import { $, definitions, element, fault, note, rowCount, unbroken } from "./dom.js";
import { editing, showBoxError } from "./form.js";
import { showDefaultMethod } from "./methods.js";
import { place } from "./place.js";

const BLANK = { hint: "Write a template, or start with the buttons under it. The rows show it as you type." };
const COPY_NOTE = "It evaluates a copy of the built-in template. P3's own task cuts fields at 2,048 characters, so on " +
  "long rows their results can differ.";

export async function refreshChecks(allRows = false) {
  const asked = editing();
  cancel("check");
  $("checked").ariaBusy = true;
  const answer = asked.draft.jinja.trim() ? await askLatest("check", { ...asked, all_rows: allRows }) : BLANK;
  if (!answer) return;
  $("checked").ariaBusy = false;
  showBoxError(answer);
  showDefaultMethod(asked.method ? undefined : answer.method);
  $("faults").replaceChildren(...verdict(answer));
  const figures = Object.entries(answer.figures ?? {}).filter(([, value]) => value !== "");
  $("checks").replaceChildren(...definitions(figures));
  showCommand(answer.command);
}

function verdict({ hint, box, error, faults, figures }) {
  if (hint || box) return [note(hint ?? "The checks run once the mistake above is fixed.")];
  if (error || faults.length) return (faults ?? [error]).map(fault);
  return [element("p", "good", `No faults in ${rowCount(figures.rows)}.`)];
}

function showCommand(command) {
  $("evaluate").hidden = !command;
  $("command").replaceChildren(...unbroken(command?.text ?? "", /( )/));
  $("copy_command").textContent = "Copy to clipboard";
  if (!command) return;
  $("command_note").textContent = [
    "It gives the same result as Try. Run it in the folder where you started the editor.",
    command.reads_file
      ? "Without the name after the file's colon, it evaluates the whole file."
      : "It holds the template itself until you save.",
    command.size_flag ? `Without --${command.size_flag}, it scores the whole split.` : "",
    place.opened.kind === "built_in" ? COPY_NOTE : "",
  ].join(" ");
}

$("check_all").onclick = () => refreshChecks(true);
$("copy_command").onclick = async () => {
  getSelection().selectAllChildren($("command"));  // For Ctrl+C, if the browser refuses.
  const isCopied = await navigator.clipboard.writeText($("command").textContent).then(() => true, () => false);
  $("copy_command").textContent = isCopied ? "Copied" : "Press Ctrl+C";
};
