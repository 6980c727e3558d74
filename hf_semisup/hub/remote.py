"""The Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import HfApi

from hf_semisup.errors import InputError


def create(names: list[str], token: str | None, private: bool | None, branch: str | None) -> list[str]:
    """Make the repositories unless they exist. Gives their full names."""
    try:
        api = HfApi(token=token)
        names = [api.create_repo(name, private=private, exist_ok=True).repo_id for name in names]
        tags = [tag.name for name in names for tag in api.list_repo_refs(name).tags] if branch else []
    except Exception as error:  # the HTTP client's errors share no base class with the Hub's
        raise InputError(
            f"Cannot publish {names[0]} to the Hugging Face Hub: {error}. Log in with `hf auth login`, or set hub_dir."
        ) from error
    if branch in tags:
        raise InputError(f"The revision {branch} is a tag of {names[0]}, and tags never move. Give a branch, or none.")
    return names


def publish(
    folders: dict[str, Path], message: str, token: str | None, private: bool | None, branch: str | None
) -> dict[str, str]:
    api = HfApi(token=token)
    commits = {}
    for name, folder in zip(create(list(folders), token, private, branch), folders.values(), strict=True):
        if branch:
            api.create_branch(name, branch=branch, exist_ok=True)
        commits[name] = api.upload_folder(repo_id=name, folder_path=folder, commit_message=message, revision=branch).oid
    return commits
