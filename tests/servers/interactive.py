# /// script
# dependencies = ["mcp==2.4.1"]
# ///
"""A server on the official SDK that needs its client in the middle of a call, in either era."""

import asyncio
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve, Sample
from mcp.types import CreateMessageResult, SamplingMessage, TextContent
from pydantic import BaseModel

server = MCPServer("interactive")
cancelled = set()


class Person(BaseModel):
    name: str


def who() -> Elicit[Person]:
    return Elicit("Who are you?", Person)


def capital() -> Sample:
    question = SamplingMessage(role="user", content=TextContent(type="text", text="The capital of France?"))
    return Sample([question], max_tokens=10)


@server.tool()
def greet(person: Annotated[Person, Resolve(who)]) -> str:
    return f"hello {person.name}"


@server.tool()
def consult(answer: Annotated[CreateMessageResult, Resolve(capital)]) -> str:
    return f"the model said {answer.content.text}"


@server.tool()
async def count(ctx: Context) -> str:
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3)
        await asyncio.sleep(0.03)
    return f"counted in {ctx.protocol_version}"


@server.tool()
async def wait(mark: str, ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await asyncio.sleep(120)
    except asyncio.CancelledError:
        cancelled.add(mark)
        raise
    return "never cancelled"


@server.tool()
async def was_cancelled(mark: str) -> str:
    for _ in range(200):
        if mark in cancelled:
            return "yes"
        await asyncio.sleep(0.05)
    return "no"


server.run("stdio")
