"""`schema`: JSON Schemas of the files that users write, for editors."""

import json
from argparse import Namespace

from orchestrator.config.home import Home
from orchestrator.config.manifest import Manifest
from orchestrator.config.network import Network
from orchestrator.config.profile import Profile
from orchestrator.config.values import Model

_MODELS: dict[str, type[Model]] = {"manifest": Manifest, "profile": Profile, "network": Network}


def schema(home: Home, options: Namespace) -> None:
    print(json.dumps(_MODELS[options.kind].model_json_schema(), indent=2))
