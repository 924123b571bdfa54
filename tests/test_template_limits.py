import dataclasses
import gzip
import itertools
import json

import pytest

from t0x import T0xError
from t0x.prompts.p3 import p3
from t0x.prompts.template import Template
from t0x.sources.trec import with_template_labels

NESTED = "{% set a = ['x' * 99] %}" + "{% set a = [a, a] %}" * 60
LINKED = "{% set n = namespace(top=[]) %}{% set n.at = n.top %}{% for _ in range(60) %}{% set b = [] %}"
LINKED += "{% set _ = n.at.append(b) %}{% set _ = n.at.append(b) %}{% set n.at = b %}{% endfor %}"
COSTLY = [
    "{{ 'a' * 10**10 }}",
    "{{ [1] * 10**9 }}",
    "{{ 9 ** (9 ** 9) }}",
    "{% set n = 9 ** 999 %}" + "{% set n = n * n %}" * 40,
    "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    "{% set l = [1] %}{% for a in l %}{% set _ = l.append(1) %}{% endfor %}",
    "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
    "{% set s = 'ab' %}" + "{% set s = s ~ s %}" * 60,
    "{% set s %}{% for a in range(99999) %}" + "x" * 50_000 + "{% endfor %}{% endset %}",
    NESTED + "{{ a }}",
    LINKED + "{{ n.top }}",
    LINKED + "{{ n.top | string | length }}",
    "{{ 'a' | center(10**10) }}",
    "{{ 'a'.ljust(10**10) }}",
    "{{ ('a' * 10**6).replace('a', 'b' * 10**6) }}",
    "{{ range(99999) | map('string') | join('b' * 10**6) }}",
    "{{ range(99999) | map('center', 10**6) | list | length }}",
    "{{ '%9999999999d' % 1 }}",
    "{{ '{:9999999999}'.format(1) }}",
    "{{ '{:{}}'.format(1, 10**10) }}",
    "{{ 1 | round(-(10**8)) }}",
    "x" * 200_000,
    "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    "{% for a in [1] %}" * 50 + "{% endfor %}" * 50,
]


@pytest.mark.parametrize("source", COSTLY, ids=range(len(COSTLY)))
def test_a_costly_template_is_refused(source):
    with pytest.raises(T0xError, match=r"more than|longer than|too deeply"):
        Template("d", "t", source + " ||| b").render({})


@pytest.mark.parametrize(
    "source",
    [
        "{{ text.__class__.__mro__ }}",
        "{{ cycler.__init__.__globals__.os }}",
        "{{ '{0.__class__.__mro__}'.format(text) }}",
        "{{ (text | attr('format'))(text).__class__.__mro__ }}",
        "{% include 'setup.py' %}",
    ],
)
def test_a_template_reaches_no_objects_or_files(source):
    with pytest.raises(T0xError, match=r"unsafe|no loader"):
        Template("d", "t", source + " ||| b").render({"text": "a"}, strict=True)


def test_metering_changes_no_p3_rendering(shared):
    compared = 0
    for file in sorted((shared / "data").rglob("*.jsonl.gz")):
        if (name := file.parent.relative_to(shared / "data").as_posix()) in p3().datasets:
            with gzip.open(file) as lines:
                rows = [with_template_labels(json.loads(line)) for line in itertools.islice(lines, 3)]
            for template in p3().templates(name):
                metered = dataclasses.replace(template, is_trusted=False)
                assert [metered.render(row) for row in rows] == [template.render(row) for row in rows]
                compared += template.is_trusted
    assert compared > 400
