"""Templates, and the page that each kind of failure gets."""

import logging
from datetime import datetime
from http import HTTPStatus
from typing import Any

import jinja2
import psycopg
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from trunkline import errors
from trunkline.dashboard import formats

logger = logging.getLogger("trunkline.dashboard")

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("trunkline.dashboard"),
    autoescape=True,
    finalize=formats.visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["link"] = formats.link
_TEMPLATES.filters.update(
    number=formats.number,
    duration=formats.duration,
    relative=formats.relative,
    instant=formats.instant,
    indented=formats.indented,
    parse_time=datetime.fromisoformat,
)

# The errors whose own text is fit to show. A failure to connect may name hosts and roles.
_STATUSES = {
    errors.QueueNotFound: 404,
    errors.InvalidArgument: 400,
    errors.PermissionDenied: 403,
    errors.SchemaMissing: 503,
    errors.SchemaMismatch: 503,
    psycopg.errors.ReadOnlySqlTransaction: 409,
    psycopg.errors.ObjectNotInPrerequisiteState: 409,
}


def render(template: str, status: int = 200, **context: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(context), status)


async def show_error(request: Request, error: Exception) -> HTMLResponse:
    if isinstance(error, HTTPException):
        status, text = error.status_code, error.detail
    elif type(error) in _STATUSES:
        status, text = _STATUSES[type(error)], str(error).partition("\nCONTEXT:")[0]
    else:
        logger.warning("A query failed: %r", error)
        status, text = 503, "The database did not answer. The server's log has the cause."
    return render("error", status, heading=HTTPStatus(status).phrase, text=text, server=None)
