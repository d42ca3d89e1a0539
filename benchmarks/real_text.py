"""Translation of real text, each figure beside the same model's without the feature.

python benchmarks/real_text.py case MODEL SOURCE REFERENCE    capitals, title case, and the cost of protection
python benchmarks/real_text.py terms MODEL SOURCE REFERENCE TERMS    an IATE set: terms for each sentence
python benchmarks/real_text.py tags MODEL SEGMENTS    Salesforce's JSON file of segments with XML tags
"""

import argparse
import json
import string
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from lxml import etree
from sacrebleu import corpus_bleu

import dragoman


def lines_of(file):
    return Path(file).read_text("utf-8").splitlines()


def in_turns(inputs, *ways):
    """Each way's results and CPU seconds. They take each input in turn, so that noise falls on all alike."""
    results, seconds = [[] for _ in ways], [0.0] * len(ways)
    for number, each in enumerate(inputs):
        for index in sorted(range(len(ways)), reverse=number % 2):
            start = time.process_time()
            results[index] += [result.text for result in ways[index](each)]
            seconds[index] += time.process_time() - start
    return results, seconds


def case(translate, source, reference):
    sources, references = lines_of(source), [lines_of(reference)]
    forms = {"as written": str, "capitals": str.upper, "title case": string.capwords}
    for name, form in forms.items():
        outputs = [each.text for each in translate(list(map(form, sources)))]
        cased, lower = (corpus_bleu(outputs, references, lowercase=each).score for each in (False, True))
        print(f"{name}: BLEU {cased:.2f}, lower-cased {lower:.2f}")
    plain = [each for each in sources if each[1:].islower() and not any(map(str.isdigit, each))]
    _, (off, on) = in_turns([plain] * 6, lambda texts: translate(texts, protect=False), translate)
    print(f"{len(plain)} sentences with nothing to protect: {on / off:.3f} times the time without protection")


class Sentence(NamedTuple):
    source: str
    reference: str
    terms: list

    def has_a_term_of(self, other):
        return any(each[0].lower() in self.source.lower() for each in other.terms if each not in self.terms)


def batches_of(sentences):
    """A batch has one glossary, so no sentence in it may hold a term that only another has."""
    batches = []
    for one in sorted(sentences, key=lambda each: len(each.source)):
        fitting = (
            batch
            for batch in batches
            if len(batch) < 32
            and not any(one.has_a_term_of(each) or each.has_a_term_of(one) for each in batch)
        )
        if batch := next(fitting, None):
            batch.append(one)
        else:
            batches.append([one])
    return batches


def terms(translate, source, reference, table):
    rows = [list(filter(None, line.split("\t")[2:])) for line in lines_of(table)]
    pairs = [list(zip(row[::2], row[1::2], strict=True)) for row in rows]
    batches = batches_of(map(Sentence, lines_of(source), lines_of(reference), pairs))
    results, seconds = in_turns(
        [([each.source for each in batch], [t for each in batch for t in each.terms]) for batch in batches],
        lambda batch: translate(batch[0]),
        lambda batch: translate(batch[0], glossary=batch[1]),
    )
    sentences = [each for batch in batches for each in batch]
    for name, outputs, taken in zip(("without", "with the glossary"), results, seconds, strict=True):
        used = [term in text for text, each in zip(outputs, sentences, strict=True) for _, term in each.terms]
        score = corpus_bleu(outputs, [[each.reference for each in sentences]]).score
        print(f"{name}: {sum(used) / len(used):.1%} of {len(used)} terms, BLEU {score:.2f}, {taken:.0f} s")


def structure(segment):
    try:
        elements = etree.fromstring(f"<segment>{segment}</segment>").iterdescendants()
    except etree.XMLSyntaxError:
        return None
    return Counter((each.tag, each.getparent().tag) for each in elements)


def tags(translate, file):
    segments = [each for each in json.loads(Path(file).read_text("utf-8"))["text"].values() if "<" in each]
    pairs = zip(segments, translate(segments), strict=True)
    same = sum(structure(source) == structure(result.text) for source, result in pairs)
    print(f"{same} of {len(segments)} segments are well formed, with the same tags and nesting")


def main():
    measures = {each.__name__: each for each in (case, terms, tags)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--target-lang", default="de")
    arguments = parser.parse_args()
    model = dragoman.load(arguments.model, task="translation", device="cpu", threads=1)

    def translate(texts, **options):
        return model.translate(texts, target_lang=arguments.target_lang, **options)

    measures[arguments.measure](translate, *arguments.files)


if __name__ == "__main__":
    main()
