"""Have magika tell the types of some files from their contents."""

import inspect
import io
import json
import textwrap

from drawing import picture_of
from magika import Magika
from results import save

picture_of(["A picture"], 40).save(png := io.BytesIO(), "PNG")
records = [{"id": number, "tags": ["red", "green"], "size": number / 7} for number in range(40)]
files = [
    inspect.getsource(textwrap).encode(),
    json.dumps(records, indent=2).encode(),
    png.getvalue(),
]

magika = Magika()
found = [magika.identify_bytes(content) for content in files]
save(labels=[str(each.output.label) for each in found], scores=[each.score for each in found])
