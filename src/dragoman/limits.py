"""Bounds on input, set far above real use. `docs/limits.md` states them for users."""

LINE_CHARACTERS = 1_000_000
CORPUS_FILE_BYTES = 256 * 2**30
# A compressed file may grow by this factor once it is past the allowance. Text grows 3 to 10 times.
COMPRESSION_RATIO = 200
COMPRESSION_ALLOWANCE_BYTES = 64 * 2**20
TOKENIZER_FILE_BYTES = 256 * 2**20
SETTINGS_FILE_BYTES = 2**20
YAML_DEPTH = 16
YAML_ITEMS = 10_000
JSON_DEPTH = 32
XML_DEPTH = 64
# A document is held in memory whole. Most of a large DOCX file is pictures.
DOCUMENT_BYTES = 512 * 2**20
DOCUMENT_TEXT_BYTES = 64 * 2**20
# A manifest that is one JSON value, unlike JSON Lines, is held in memory whole.
JSON_DOCUMENT_CHARACTERS = 500_000_000
LOWEST_SAMPLE_RATE = 1_000
HIGHEST_SAMPLE_RATE = 768_000
AUDIO_CHANNELS = 256
# Gaps are filled with silence, so a damaged timestamp could make a small file last for years.
AUDIO_GAP_SECONDS = 24 * 3600
WAV_FILE_BYTES = 2**32 + 8
# Full scale is 1, but some float files keep the scale of integers. Far more would overflow a spectrum.
AUDIO_AMPLITUDE = 2**31
WAIT_K = 1_000_000
CHUNK_MS = 60_000
VOCABULARY = 1_000_000
GLOSSARY_ENTRIES = 2_000_000
SPANS_IN_A_LINE = 60_000
BEAM = 10_000
OUTPUT_TOKENS = 16_384
