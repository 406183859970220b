ARG PYTHON_IMAGE=python:3.11-slim-bookworm
# cpu or cuda
ARG DEVICE=cpu

FROM ${PYTHON_IMAGE} AS build
ARG DEVICE
# Where torch comes from, if not pip's own index. PyTorch's CPU index makes a far smaller image.
ARG TORCH_INDEX=""
WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /opt/demur \
    && /opt/demur/bin/pip install --no-cache-dir ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} --constraint constraints.txt torch==2.13.0
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY service service
COPY models models
RUN /opt/demur/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && mkdir --mode=1777 /opt/demur/cache \
    && /opt/demur/bin/python -c "import torch; assert '${DEVICE}' == 'cpu' or torch.version.cuda, 'this torch has no CUDA'"

FROM ${PYTHON_IMAGE}
ARG DEVICE
COPY --from=build /opt/demur /opt/demur
ENV PATH=/opt/demur/bin:${PATH} \
    DEMUR_DEVICE=${DEVICE} \
    DEMUR_HOST=0.0.0.0 \
    DEMUR_PORT=8000 \
    NUMBA_CACHE_DIR=/opt/demur/cache
# The engine is compiled for the host's CPU at the first start. A volume stays writable under --read-only.
VOLUME /opt/demur/cache
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD ["python", "-c", "import http.client as h, os, ssl; at = '127.0.0.1', int(os.environ['DEMUR_PORT']); c = h.HTTPSConnection(*at, context=ssl._create_unverified_context()) if os.environ.get('DEMUR_TLS_CERT') else h.HTTPConnection(*at); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["demur"]
CMD ["serve"]
