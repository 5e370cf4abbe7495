"""Reading a learned model."""

import json
import os
from pathlib import Path

from pydantic import ValidationError

from napari_fcm.core.errors import InputError
from napari_fcm.core.frozen import explain
from napari_fcm.core.lessons import Learned
from napari_fcm.io.saved.record import read_record

MODEL_SUFFIX = ".fcm"
_LARGEST_FILE = 1 << 26


def load_model(path: str | os.PathLike[str]) -> Learned:
    """Read what `Learned.save` wrote, or the model in a taught result's settings file."""
    path = Path(path)
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise InputError("it is too large to be one.")
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or not {"model_format", "settings"} & set(content):
            raise InputError("it is no model of napari-fcm.")
        if "settings" in content:
            record = read_record(path)
            if (model := record.settings.taught(record.lesson).model) is None:
                raise InputError("no model was taught for this result.")
            return model
        if content["model_format"] != Learned.model_fields["model_format"].default:
            raise InputError(f"it has format version {content['model_format']}. Update napari-fcm.")
        return Learned.model_validate(content)
    except ValidationError as error:
        cause = f"it is damaged. {explain(error)}"
    except json.JSONDecodeError, UnicodeDecodeError, RecursionError:
        cause = "it is no model of napari-fcm, or is cut short."
    except (InputError, OSError) as error:
        cause = str(error)
    raise InputError(f"Cannot read the model in {path}: {cause}")
