FROM debugjob-example-ddp:dev
USER 0
RUN pip install --no-cache-dir lightning
COPY train.py .
USER 1000
