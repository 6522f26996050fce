"""The `up` and `down` commands."""

from typing import Annotated

import typer
from typer import Argument, BadParameter, Context, Option

from crew.cli.options import AsJson, open_workspace
from crew.cli.output import print_result


def start_stack(
    context: Context,
    model: Annotated[bool, Option("--model", help="Also start and configure Ollama with a model.")] = False,
    name: Annotated[
        str, Argument(metavar="NAME", help="An Ollama name, Hugging Face repository, directory or GGUF file.")
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Start the embedded Redis and workers before a run does."""
    if name and not model:
        raise BadParameter(f"The model name {name} requires --model.")
    from crew.cluster import embedded
    from crew.workflow.queues import get_gpu_queue

    if model and (code := embedded.set_up_model(name)):
        raise typer.Exit(code)
    settings = open_workspace(context).settings
    embedded.connect_or_start(settings, map(get_gpu_queue, settings.fleet.values()))
    text = "Redis and the workers are up. They stop after an idle timeout, or on `crew down`."
    if settings.redis.url:
        text = "Redis is reachable. Because redis.url is set, start the workers with `crew worker`."
    print_result(as_json, {"embedded": not settings.redis.url}, text)


def stop_stack(as_json: AsJson = False) -> None:
    """Stop all embedded processes. An active run is cancelled, and can be resumed."""
    from crew.cluster.embedded import stop_stack

    names = stop_stack()
    text = f"Stopped {', '.join(names)}." if names else "Nothing was running."
    print_result(as_json, {"stopped": names}, text)
