"""The dashboard."""

from orchestrator.control.api.request import Request, method
from orchestrator.protocol.messages import Json


@method
async def dashboard(request: Request, with_file: bool) -> Json:
    """A link that signs one browser tab in, and if wanted a private file that leads to it."""
    from orchestrator.control.dashboard.site import site_of

    return site_of(request.daemon).invite(with_file=with_file)
