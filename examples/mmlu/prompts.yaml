# Three wordings of an MMLU question, for the figure in the README. MCP adds the lettered options and "Answer:".
bare:
  answer_choices: "{{ choices | join('|||') }}"
  jinja: "{{ question }} ||| {{ answer_choices[answer] }}"
instruction:
  answer_choices: "{{ choices | join('|||') }}"
  jinja: "Give the letter of the right option. Question: {{ question }} ||| {{ answer_choices[answer] }}"
homework:
  answer_choices: "{{ choices | join('|||') }}"
  jinja: "Help with my {{ subject | replace('_', ' ') }} homework. {{ question }} ||| {{ answer_choices[answer] }}"
