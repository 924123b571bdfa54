which team:
  jinja: >-
    A customer writes: "{{ message }}" Which team should answer: billing, delivery, repairs or accounts?
    ||| {{ answer_choices[team] }}
  answer_choices: billing ||| delivery ||| repairs ||| accounts
topic:
  jinja: "{{ message }} This message is about ||| {{ answer_choices[team] }}"
  answer_choices: billing ||| delivery ||| repairs ||| accounts
forward:
  jinja: "Ticket: {{ message }} Forward it to: ||| {{ answer_choices[team] }}"
  answer_choices: billing ||| delivery ||| repairs ||| accounts
