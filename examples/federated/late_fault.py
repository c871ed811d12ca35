"""train.py with a planted bug: late in the job, one client gets a blank scan, and scaling it divides by zero."""

import itertools

import train

rounds = itertools.count(1)
stored_data = train.own_data


def latest_data():
    images, labels = stored_data()
    if train.RANK == 2 and next(rounds) >= 8:
        images = images.clone()
        images[100] = 0
    return images / images.amax(dim=1, keepdim=True), labels


if __name__ == "__main__":
    train.own_data = latest_data
    train.main()
