# Four wordings of an MMLU question, for the figure in the README. Each lists the options and asks for a letter.
exam:
  answer_choices: A ||| B ||| C ||| D
  jinja: |-
    {{ question }}
    {% for choice in choices %}{{ answer_choices[loop.index0] }}. {{ choice }}
    {% endfor %}Answer: ||| {{ answer_choices[answer] }}
which letter:
  answer_choices: A ||| B ||| C ||| D
  jinja: |-
    {{ question }}
    {% for choice in choices %}({{ answer_choices[loop.index0] }}) {{ choice }}
    {% endfor %}Which letter is right? ||| {{ answer_choices[answer] }}
homework:
  answer_choices: A ||| B ||| C ||| D
  jinja: |-
    Help with my {{ subject | replace('_', ' ') }} homework. {{ question }} Is it
    {% for choice in choices %}{{ answer_choices[loop.index0] }}) {{ choice }} {% endfor %}? ||| {{ answer_choices[answer] }}
options first:
  answer_choices: A ||| B ||| C ||| D
  jinja: |-
    {% for choice in choices %}Option {{ answer_choices[loop.index0] }}: {{ choice }}
    {% endfor %}Pick the option that answers this: {{ question }} ||| {{ answer_choices[answer] }}
