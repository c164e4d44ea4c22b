/* The update rules, as torch.optim defines them. One that is listed here is in every kernel. */
#pragma once

#include "rules/adagrad.h"
#include "rules/adam.h"
#include "rules/nadam.h"
#include "rules/radam.h"
#include "rules/rmsprop.h"
#include "rules/sgd.h"

/* Stored states hold a rule's place in this list, so a new one goes last. */
#define RULES(X, argument) \
    X(sgd, argument)       \
    X(adam, argument)      \
    X(rmsprop, argument)   \
    X(adagrad, argument)   \
    X(nadam, argument)     \
    X(radam, argument)

#define VARIANTS_OF(rule, X) rule##_VARIANTS(X)
#define VARIANTS(X) RULES(VARIANTS_OF, X)
