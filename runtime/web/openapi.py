"""Describes the routes as an OpenAPI document."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from starlette.responses import Response

from runtime.operations.about import no_project
from runtime.operations.declaring import VIEWER, operation
from runtime.web.responses import CODES, ErrorBody
from runtime.web.routing import Call, Route

Json = dict[str, Any]

REFERENCE = "#/components/schemas/{name}"


@operation(role=VIEWER, about=no_project)
async def describe(call: Call) -> dict[str, Any]:
    """This API as an OpenAPI 3.1 document."""
    from runtime.web.api import SECTIONS

    prefix = quote(call.request.scope.get("root_path", "").rstrip("/"))
    return document(SECTIONS) | {"servers": [{"url": prefix or "/"}]}


def document(sections: Mapping[str, list[Route]]) -> Json:
    routes = [(section, route) for section, listed in sections.items() for route in listed]
    types = [ErrorBody, *(_result(route) for _, route in routes)]
    (error, *results), schemas = msgspec.json.schema_components(types, ref_template=REFERENCE)
    paths: dict[str, Json] = {}
    names: set[str] = set()
    for (section, route), result in zip(routes, results, strict=True):
        name = route.alias or route.handler.__name__
        name += f"_by_{route.names[-1]}" if name in names else ""
        names.add(name)
        operation = {"operationId": name, "tags": [section], **_operation(route, result)}
        paths.setdefault(route.address, {})[route.method.lower()] = operation
    meaning = "An error. Its code is one of " + ", ".join(CODES.values()) + "."
    return {
        "openapi": "3.1.0",
        "info": {"title": "runtime", "version": "1"},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {"Error": {"description": meaning, **_content(error)}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _result(route: Route) -> Any:
    """A handler that builds its own response names what is in it: `Annotated[Response, T]`."""
    result = route.signature.result
    if typing.get_args(result)[:1] == (Response,):
        result = typing.get_args(result)[1]
    return str if result is Response else result or type(None)


def _operation(route: Route, result: Json) -> Json:
    signature = route.signature
    summary, _, rest = (inspect.getdoc(route.handler) or "").partition("\n\n")
    answer = {"200": {"description": "Done.", **_content(result, route.media_type)}}
    if _result(route) is type(None):
        answer = {"204": {"description": "Done."}}
    operation: Json = {
        "summary": " ".join(summary.split()) or route.handler.__name__.replace("_", " ").title(),
        "description": f"{rest}\n\nRole: {route.role or 'none'}.".strip(),
        "parameters": [
            *_parameters(signature.path, "path"),
            *_parameters(signature.query, "query"),
        ],
        "responses": answer | {"default": {"$ref": "#/components/responses/Error"}},
    }
    if signature.body and (body := _inline(signature.body))["properties"]:
        operation["requestBody"] = {"required": bool(body["required"]), **_content(body)}
    return operation if route.role else operation | {"security": []}


def _parameters(shape: type[msgspec.Struct], place: str) -> Iterator[Json]:
    schema = _inline(shape)
    for name, field in schema["properties"].items():
        # A parameter says "none" by being absent.
        options = [each for each in field.get("anyOf", [field]) if each != {"type": "null"}]
        plain = options[0] if len(options) == 1 else {"anyOf": options}
        yield {"name": name, "in": place, "required": name in schema["required"], "schema": plain}


def _inline(shape: type[msgspec.Struct]) -> Json:
    schema: Json = msgspec.json.schema(shape)["$defs"][shape.__name__]
    return schema


def _content(schema: Json, media_type: str = "application/json") -> Json:
    return {"content": {media_type: {"schema": schema}}}
