"""Azure OpenAI, through its v1 endpoint, which needs no API version."""

from __future__ import annotations

import re

from planner_core.providers.openai_responses import OpenAIResponsesModel


class AzureOpenAIModel(OpenAIResponsesModel):
    """A deployment on Azure OpenAI. The model id is the deployment's name, and `base_url` the resource's endpoint."""

    _provider = "azure"
    _key_variables = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    _url_variable = "AZURE_OPENAI_ENDPOINT"
    _default_url = ""

    def _url(self) -> str:
        # The portal shows the endpoint both bare and with the path of one operation.
        return re.sub(r"(?<!/)/openai(/.*)?$|/+$", "", super()._url()) + "/openai/v1/"
