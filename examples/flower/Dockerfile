FROM python:3.11-slim
RUN pip install --no-cache-dir flwr==1.42.0 scikit-learn==1.9.1
WORKDIR /app
COPY federator.sh pyproject.toml train.py ./
USER 1000
