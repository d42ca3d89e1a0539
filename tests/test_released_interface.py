"""A program written against the release must keep working.

Each part of the interface is described as a set of facts. `fixtures/released-interface.json` holds those
of the release, so more may be added, and none may be lost.
"""

import dataclasses
import inspect
import json
import re
from inspect import Parameter
from pathlib import Path

import pytest
from serve.running import serving
from serve.standins import Shouter
from simuleval_standin import import_agents, parser_of
from stored_outputs import load

import dragoman
from dragoman.config.schema import Recipe

RELEASED = json.loads((Path(__file__).parent / "fixtures/released-interface.json").read_text("utf-8"))
UNDOCUMENTED_ROUTES = [
    ("GET", "/"),
    ("HEAD", "/"),
    ("GET", "/docs"),
    ("GET", "/openapi.json"),
    ("GET", "/static/style.css"),
    ("GET", "/v1/models/shouter"),
]


def assert_kept(part, facts):
    assert sorted(set(RELEASED[part]) - set(facts)) == []


def signature_facts(name, function):
    yield f"{name} can be called"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            continue
        if parameter.kind != Parameter.KEYWORD_ONLY:
            yield f"{name} takes {parameter.name} at position {position}"
        if parameter.kind != Parameter.POSITIONAL_ONLY:
            yield f"{name} takes {parameter.name} by keyword"
        if parameter.default is Parameter.empty:
            yield f"{name} needs {parameter.name}"
        else:
            yield f"{name} has the default {parameter.name}={parameter.default!r}"


def instances():
    """Users get these from `load` and `stream`, so their constructors are not public."""
    translator, recognizer = load("streaming-translator"), load("streaming-recogniser")
    return {
        "Translator": translator,
        "Recognizer": recognizer,
        "LanguageModel": load("language-model"),
        "TextStream": translator.stream(),
        "SpeechStream": recognizer.stream(),
        "TranslatedSpeechStream": recognizer.stream().into(translator.stream()),
        "Whisper": load("whisper"),
        "CTranslate2": load("ctranslate2"),
        "ONNX": load("onnx"),
        "InputError": dragoman.InputError("cause"),
        "Run": dragoman.Run(Path("run"), Path("run/model"), 0, {}, {}),
        "Translation": dragoman.Translation("", 0.0, False),
        "Transcript": dragoman.Transcript("", ""),
        "Update": dragoman.Update("", ""),
        "Word": dragoman.Word("", 0.0, 0.0, 0.0),
    }


def python_facts():
    exported = {name: getattr(dragoman, name) for name in dragoman.__all__}
    for name, value in exported.items():
        yield f"{name} is exported"
        # A dataclass's parameters are its fields, in order.
        if inspect.isfunction(value) or dataclasses.is_dataclass(value) or name == "InputError":
            yield from signature_facts(name, value)
        if inspect.isclass(value):
            bases = (ValueError, RuntimeError)
            yield from (f"{name} is a {base.__name__}" for base in bases if issubclass(value, base))
    for name, instance in instances().items():
        for class_name, value in exported.items():
            if inspect.isclass(value) and isinstance(instance, value):
                yield f"{name} is an instance of {class_name}"
        for member in set(dir(instance)) - set(dir(Exception)):
            if not member.startswith("_") or member == "__fspath__":
                yield f"{name} has {member}"
                if inspect.ismethod(method := getattr(instance, member)):
                    yield from signature_facts(f"{name}.{member}", method)


def flag_facts(command, help_text):
    for flags, value in re.findall(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)(?: (\S+))?", help_text, re.MULTILINE):
        for flag in re.split(", | / ", flags):
            yield f"{command} {flag} {'takes a value' if value else 'is a switch'}"
            if "|" in value:
                yield from (f"{command} {flag} may be {choice}" for choice in value.strip("[]<>").split("|"))


def command_facts(cli):
    overview = cli("--help").out
    yield from flag_facts("dragoman", overview)
    for command in re.findall(r"^  ([a-z]+)", overview.partition("Commands:")[2], re.MULTILINE):
        help_text = cli(command, "--help").out
        yield from flag_facts(command, help_text)
        arguments = help_text.partition("\n\n")[0].partition("[OPTIONS]")[2].split()
        for position, argument in enumerate(arguments):
            yield f"{command} takes argument {position}"
            if argument.startswith("["):
                yield f"{command} can do without argument {position}"
            if "..." in argument:
                yield f"{command} can repeat argument {position}"


def schema_facts(name, schema, definitions):
    """The keys and choices in a JSON schema."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{name} may be {choice}" for choice in schema.get("enum", ()))
    for option in schema.get("anyOf", ()):
        yield from schema_facts(name, option, definitions)
    for key, inner in schema.get("properties", {}).items():
        yield f"{name}.{key}"
        yield from schema_facts(f"{name}.{key}", inner, definitions)


def recipe_facts():
    schema = Recipe.model_json_schema()
    return schema_facts("recipe", schema, schema["$defs"])


def agent_facts():
    for name in ("TextAgent", "SpeechAgent"):
        agent = getattr(import_agents(), name)
        yield f"{name} turns {agent.source_type} into {agent.target_type}"
        for key, default in vars(parser_of(agent).parse_args(["--model", "MODEL"])).items():
            yield f"{name} --{key.replace('_', '-')} {default}"


def route_facts():
    with serving(("shouter", Shouter())) as client:
        document = client.get("/openapi.json").json()
        definitions = document.get("components", {}).get("schemas", {})
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                yield (route := f"{method.upper()} {path}")
                for kind, body in operation.get("requestBody", {}).get("content", {}).items():
                    yield from schema_facts(f"{route} as {kind}: body", body["schema"], definitions)
        for method, path in UNDOCUMENTED_ROUTES:
            yield f"{method} {path} answers {client.request(method, path).status_code}"
        with client.live(input="text", target="de") as live:
            yield f"WebSocket /live answers {live.first['type']}"


def test_exported_names_and_their_parameters():
    facts = set(python_facts())
    assert_kept("python", facts)
    # A new parameter of a released function must have a default.
    for name, _, parameter in (fact.split() for fact in facts if " needs " in fact):
        if f"{name} can be called" in RELEASED["python"]:
            assert f"{name} takes {parameter} by keyword" in RELEASED["python"]


def test_commands_arguments_and_flags(cli):
    assert_kept("commands", command_facts(cli))


def test_recipe_keys_and_their_choices():
    assert_kept("recipe keys", recipe_facts())


def test_agents_and_their_arguments():
    assert_kept("agents", agent_facts())


def test_routes_and_their_fields(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    assert_kept("routes", route_facts())


@pytest.mark.parametrize("name", RELEASED["bundled recipes"])
def test_bundled_recipes(cli, name, tmp_path, monkeypatch):
    """Each is read, and gets as far as asking for its data."""
    monkeypatch.chdir(tmp_path)
    assert "no such recipe" in cli("check", f"{name}-unknown").err
    done = cli("check", name)
    assert done.status == 2 and "recipe" not in done.err
