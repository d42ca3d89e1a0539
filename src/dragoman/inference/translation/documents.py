"""A document's segments go through a translator as any texts do, and come back as one result."""

from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import fmean

from dragoman.documents.document import check_format, decoded, read_document
from dragoman.documents.segments import Segments
from dragoman.errors import InputError
from dragoman.folder.config import Described, TranslationConfig
from dragoman.inference.results import Translation
from dragoman.inference.translation.backend import TranslationBackend
from dragoman.text.marks import MARK


def translate_documents(
    backend: TranslationBackend[Described[TranslationConfig]],
    sources: Iterable[str | bytes],
    format: str,
    wait_k: int | None,
) -> Iterator[Translation]:
    """All are read first, so that a malformed one costs no work."""
    check_format(format)
    if wait_k or backend.alternatives:
        raise InputError("a document has one translation, made whole, so n-best and wait-k are not for it")
    config, documents = backend.model.config, []
    for number, source in enumerate(sources, 1):
        segments = Segments(f"document {number}", config.source_lang, config.target_lang)
        if not isinstance(source, str | bytes):
            raise InputError(f"{segments.name} is a {type(source).__name__}, not a string or bytes")
        # A string has been decoded, whatever it declares.
        encoding = "utf-8" if isinstance(source, str) else None
        content = source.encode(errors="surrogatepass") if isinstance(source, str) else source
        documents.append((read_document(content, format, segments, encoding), segments, encoding))
    results = iter(backend.translate([text for _, segments, _ in documents for text in segments.texts]))
    for document, segments, encoding in documents:
        found = list(islice(results, len(document.segments)))
        content = document.write(texts := [each.text for each in found])
        yield Translation(
            MARK.sub("", "\n".join(texts))
            if format == "docx"
            else decoded(content, format, segments, encoding),
            fmean([each.score for each in found] or [0.0]),
            any(each.truncated for each in found),
            warnings=[warning for each in found for warning in each.warnings],
            content=content,
        )
