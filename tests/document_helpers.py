"""Stand-ins for a translator of documents, and a small DOCX file."""

import io
import re
import zipfile

from dragoman.documents.document import read_document
from dragoman.documents.segments import Segments
from dragoman.text.marks import MARK

_SHOWN = dict(zip("\ufdd0\ufdd1\ufdd2\ufdd3", "⟦⟧●¦", strict=True))
_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_OFFICE = "application/vnd.openxmlformats-officedocument.wordprocessingml"


def read(source, format, encoding=None):
    content = source.encode() if isinstance(source, str) else source
    return read_document(content, format, Segments("file", "en", "de"), encoding)


def segments(source, format):
    """With ⟦pairs⟧, ● for a kept word and ¦ for a gap."""
    return [MARK.sub(lambda mark: _SHOWN[mark[1]], each) for each in read(source, format).segments]


def translated(source, format, translate=str.upper):
    document = read(source, format)
    written = document.write(list(map(translate, document.segments)))
    return written.decode() if isinstance(source, str) else written


def saying(translation):
    """A translator that gives this, where {0} is the source's first mark, and so on."""
    return lambda source: translation.format(*(mark[0] for mark in MARK.finditer(source)))


def docx(body, compression=zipfile.ZIP_DEFLATED):
    relationship = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"
    files = {
        "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/word/document.xml" ContentType="{_OFFICE}.document.main+xml"/>'
        f'<Override PartName="/word/header1.xml" ContentType="{_OFFICE}.header+xml"/></Types>',
        "_rels/.rels": f'<Relationships xmlns="{_PACKAGE}/relationships">'
        f'<Relationship Id="r" Type="{relationship}" Target="word/document.xml"/></Relationships>',
        "word/document.xml": f'<w:document xmlns:w="{_WORD}"><w:body>{body}</w:body></w:document>',
        "word/header1.xml": f'<w:hdr xmlns:w="{_WORD}"><w:p><w:r><w:t>Draft</w:t></w:r></w:p></w:hdr>',
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def body_of(content):
    text = zipfile.ZipFile(io.BytesIO(content)).read("word/document.xml").decode()
    return re.search("<w:body>(.*)</w:body>", text)[1].replace(' xml:space="preserve"', "")
