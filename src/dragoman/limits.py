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
BEAM = 10_000
OUTPUT_TOKENS = 16_384
