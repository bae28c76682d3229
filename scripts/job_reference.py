"""Prints docs/job_reference.md, from the schemas' comments. It needs protoc on the PATH, and Python's protobuf."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ".weft.proto."
SCALARS = {
    FieldDescriptorProto.TYPE_BOOL: "true or false",
    FieldDescriptorProto.TYPE_DOUBLE: "number",
    FieldDescriptorProto.TYPE_STRING: "text",
}
INTRODUCTION = """# Job reference

<!-- Made from the comments in proto/ by scripts/job_reference.py. Change those, and not this page. -->

Every field of a job. [Jobs](jobs.md) is the guide. A list is written `[a, b]`, or by giving the field again.
"""


def read_schemas() -> Any:
    command = ["protoc", "--include_imports", "--include_source_info", "-o/dev/stdout", "proto/job.proto"]
    return FileDescriptorSet.FromString(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)


class Definition:
    """A message or an enum, with the comments on it and inside it."""

    def __init__(self, descriptor: Any, place: tuple[int, ...], comments: dict[tuple[int, ...], str]) -> None:
        self.descriptor, self.place, self.comments = descriptor, place, comments

    def comment(self, *inside: int) -> str:
        return " ".join(self.comments.get(self.place + inside, "").split()).replace("<", r"\<").replace("|", r"\|")

    def nested(self, name: str) -> Iterator[tuple[str, "Definition"]]:
        """Everything that a file or a message defines, at any depth."""
        is_file = isinstance(self.descriptor, FileDescriptorProto)
        for kind in ("message_type" if is_file else "nested_type", "enum_type"):
            number = self.descriptor.DESCRIPTOR.fields_by_name[kind].number
            for index, descriptor in enumerate(getattr(self.descriptor, kind)):
                inner = Definition(descriptor, (*self.place, number, index), self.comments)
                yield name + descriptor.name, inner
                if kind != "enum_type":
                    yield from inner.nested(f"{name}{descriptor.name}.")


class Reference:
    """A section for each message that a job can hold, after the first that names it."""

    def __init__(self) -> None:
        self.definitions: dict[str, Definition] = {}
        for file in read_schemas().file:
            comments = {tuple(place.path): place.leading_comments for place in file.source_code_info.location}
            self.definitions.update(Definition(file, (), comments).nested(PACKAGE))
        self.written: set[str] = set()

    def is_map(self, field: Any) -> bool:
        return bool(field.type == field.TYPE_MESSAGE and self.definitions[field.type_name].descriptor.options.map_entry)

    def describe_type(self, field: Any) -> str:
        if self.is_map(field):
            return "map"
        if field.type == field.TYPE_ENUM:
            text = "choice"
        elif field.type != field.TYPE_MESSAGE:
            text = SCALARS.get(field.type, "whole number")
        elif self.definitions[field.type_name].descriptor.field:
            title = field.type_name.removeprefix(PACKAGE)
            text = f"[{title}](#{title.lower().replace('.', '')})"
        else:
            text = "`{}`"
        return f"list: {text}" if field.label == field.LABEL_REPEATED else text

    def describe_field(self, message: Definition, index: int) -> str:
        field = message.descriptor.field[index]
        meaning = message.comment(DescriptorProto.FIELD_FIELD_NUMBER, index)
        if not meaning:
            sys.exit(f"{message.descriptor.name}.{field.name} needs a comment")
        if field.type == field.TYPE_ENUM:
            choices = self.definitions[field.type_name]
            for position, value in enumerate(choices.descriptor.value):
                words = choices.comment(choices.descriptor.VALUE_FIELD_NUMBER, position)
                meaning += f"<br>`{value.name}`" + (f": {words}" if words else "")
        default = f'"{field.default_value}"' if field.type == field.TYPE_STRING else field.default_value
        return row(
            [f"`{field.name}`", self.describe_type(field), f"`{default}`" if field.default_value else "", meaning]
        )

    def section(self, name: str) -> Iterator[str]:
        message = self.definitions[name]
        if name in self.written or not message.descriptor.field:
            return
        self.written.add(name)
        yield f"## {name.removeprefix(PACKAGE)}\n"
        if message.comment():
            yield message.comment() + "\n"
        groups: dict[int | None, list[int]] = {}
        for index, field in enumerate(message.descriptor.field):
            groups.setdefault(field.oneof_index if field.HasField("oneof_index") else None, []).append(index)
        for oneof, indices in sorted(groups.items(), key=lambda group: group[0] is not None):
            if oneof is not None:
                words = message.comment(DescriptorProto.ONEOF_DECL_FIELD_NUMBER, oneof)
                yield f"{words} These exclude each other:".strip() + "\n"
            rows = [self.describe_field(message, index) for index in indices]
            yield "\n".join([row(["Field", "Type", "Default", "Meaning"]), "|---|---|---|---|", *rows, ""])
        for field in message.descriptor.field:
            if field.type == field.TYPE_MESSAGE and not self.is_map(field):
                yield from self.section(field.type_name)


def row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def write_reference() -> str:
    return "\n".join([INTRODUCTION, *Reference().section(PACKAGE + "Job")])


if __name__ == "__main__":
    sys.stdout.write(write_reference())
