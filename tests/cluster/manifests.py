"""The files of docker/ and jobs/, as data and as commands."""

import re

from ruamel.yaml import YAML

from tests.processes import REPOSITORY

COMPOSE = YAML(typ="safe").load(REPOSITORY / "docker/compose.yaml")
KUBERNETES = {
    each["kind"]: each for each in YAML(typ="safe").load_all(REPOSITORY / "jobs/rayjob.yaml")
}
VOLUME = YAML(typ="safe").load(REPOSITORY / "jobs/volume.yaml")


def read_image_stages():
    """Each stage's instructions by its name, after those of the stages that it builds on."""
    stages, dockerfile = {}, (REPOSITORY / "docker/Dockerfile").read_text()
    pattern = r"(?ms)^FROM (\S+) AS (\S+)$(.*?)(?=^FROM|\Z)"
    for parent, name, body in re.findall(pattern, dockerfile):
        stages[name] = stages.get(parent, f"FROM {parent}") + body
    return stages


def localised(text, replacements):
    for there, here in replacements.items():
        text = text.replace(there, str(here))
    return text


def rayjob_command(folder, replacements):
    """Its entrypoint, with the script of its ConfigMap in `folder`."""
    script = localised(KUBERNETES["ConfigMap"]["data"]["run.sh"], replacements)
    (folder / "run.sh").write_text(script)
    return localised(KUBERNETES["RayJob"]["spec"]["entrypoint"], {"/config": folder}).split()


def compose_service(name, replacements, **secrets):
    """Its command and environment, with containers' names and paths replaced by this machine's."""
    service = COMPOSE["services"][name]
    command = [localised(word, {"$$": "$"} | replacements) for word in service["command"]]
    variables = {
        key: re.sub(r"\$\{(\w+):\?.*\}", lambda match: secrets[match[1]], value)
        for key, value in service["environment"].items()
    }
    return command, variables
