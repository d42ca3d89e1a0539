import pytest
from document_helpers import read, saying, segments, translated
from markdown_it import MarkdownIt

from dragoman import InputError

# Words in capitals are the text.
PAGE = """---
title: a day
---
# A DAY {#day}

A **BROWN DOG** ON THE
BEACH, `code`, $x$ AND <https://a.org>.[^note]

> - [ ] A [BIKE](https://a.org/b "title") OR ![A CAR](car.png)
>   AND <kbd>ctrl</kbd> <b>MORE</b>

```sh
pip install dogs
```

    indented code

| PERSON | PLACE \\| TOWN |
|---|--:|
| A MAN | SEE https://a.org/c |

<div align="center">
  A CAPTION
</div>

[^note]: A NOTE.

[label]: https://a.org
"""


def test_only_words_are_translated():
    assert translated(PAGE, "markdown", str.lower) == PAGE.lower()
    assert translated(PAGE.lower(), "markdown") == PAGE
    assert segments(PAGE.replace("\n", "\r"), "markdown") == segments(PAGE, "markdown")


def test_a_sentence_is_a_segment():
    source = "A **brown\ndog** runs to `x` and\n[home](a).\nIt sleeps."
    assert segments(source, "markdown") == ["A ⟦brown¦ dog⟧ runs to ● and¦ ⟦home⟧.", "It sleeps."]


def test_a_link_that_is_its_own_label_keeps_its_target():
    assert translated("see [this] or [this][]\n\n[this]: a", "markdown").startswith(
        "SEE [THIS][this] OR [THIS][this]\n"
    )


@pytest.mark.parametrize(
    "text", ["# a", "1. a", "- a", "> a", "*a* _b_ `c`", "[a](b)", "<b>", "a \\", "&amp;", "---", "a | b"]
)
def test_a_translation_cannot_become_markup(text):
    tokens = MarkdownIt().parse(translated("x", "markdown", saying(text)))
    assert [(each.type, each.content) for each in tokens[1].children] == [("text", text)]


def test_emphasis_holds_where_it_touches_letters():
    written = translated("a _b_ c", "markdown", saying("我{0}帽子{1}了"))
    assert MarkdownIt().renderInline(written) == "我<em>帽子</em>了"


def test_code_spans_stay_apart():
    assert translated("`a` or `b`", "markdown", saying("{0}{1}")) == "`a` `b`"


def test_a_line_that_the_translation_does_not_need_is_dropped():
    assert translated("> a\n> b\n> c\n", "markdown", saying("x{0}{1} y")) == "> x\n> y\n"


def test_deep_nesting_is_refused():
    with pytest.raises(InputError, match="file:2: Markdown nests deeper"):
        read("\n" + ">" * 5000 + " a", "markdown")
