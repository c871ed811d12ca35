FROM python:3.11-slim
# For a far smaller image, pass PyTorch's CPU wheel index as --build-arg PIP_EXTRA_INDEX_URL=...
ARG PIP_EXTRA_INDEX_URL
RUN pip install --no-cache-dir torch==2.13.0
WORKDIR /app
COPY train.py .
USER 1000
