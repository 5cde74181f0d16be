// Fails an assertion.
#include <assert.h>

__attribute__((noipa)) int withdraw(int balance, int amount) {
    assert(amount <= balance);
    return balance - amount;
}

int main(void) { return withdraw(1, 2) + 1; }
