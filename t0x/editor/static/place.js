// Where the user is, and what they have typed. The tab's storage keeps it through a reload.

const STORAGE_KEY = "t0x prompts";
const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};

export const NEW_TEMPLATE = {
  kind: "new",
  draft: {
    name: "", jinja: "", answer_choices: "", reference: "", metrics: [], original_task: true, choices_in_prompt: false,
  },
};

export const place = {
  dataset: "",
  split: "",
  method: "",  // Empty for the default.
  opened: NEW_TEMPLATE,  // As it was opened. Its `kind` is "new", "built_in" or "saved", and a saved one has a `version`.
  edits: stored.edits ?? {},  // By dataset and then by template: the template as it was `opened`, and its unsaved `draft`.
  tries: [],  // The numbers of those whose answers are shown.
  only: "all",
  page: 0,
  // A new token means another run of the editor, for which only the typing still holds.
  ...(stored.token === location.hash ? stored : {}),
  token: location.hash,
};

export function keepPlace() {
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(place));
}

export function forgetRows() {
  Object.assign(place, { tries: [], only: "all", page: 0 });
}
