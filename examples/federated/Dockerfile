FROM python:3.11-slim
# For a far smaller image, pass PyTorch's CPU wheel index as --build-arg PIP_EXTRA_INDEX_URL=...
ARG PIP_EXTRA_INDEX_URL
RUN pip install --no-cache-dir torch==2.13.0 scikit-learn==1.9.1
WORKDIR /app
COPY train.py late_fault.py .
USER 1000
