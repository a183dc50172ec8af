# The TFJob operator. docs/operator.md says how to build, push and install it.
ARG BASE=python:3.12-slim
FROM ${BASE}

COPY pyproject.toml README.md LICENSE requirements/dev.txt /usr/src/tfrun/
COPY src /usr/src/tfrun/src
# As a constraint, the file only pins what the operator needs to the versions that are tested.
RUN pip install --no-cache-dir --constraint /usr/src/tfrun/dev.txt "/usr/src/tfrun[operator]"

# A number, or Kubernetes could not tell that it is not root.
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["tfrun"]
CMD ["operator"]
