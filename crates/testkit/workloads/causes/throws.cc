// Lets the exception that its argument names go uncaught, after another has come and gone.
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>
#include <thread>

namespace db {
struct Tagged {
    long tag = 1;
    virtual ~Tagged() = default;
};
struct Missing : Tagged, virtual std::out_of_range {
    Missing() : std::out_of_range("no such row") {}
};
} // namespace db

int main(int, char **arguments) {
    std::string kind = arguments[1];
    try {
        throw std::runtime_error("long gone");
    } catch (const std::exception &) {
    }
    if (kind == "thread")
        std::thread([] { throw std::runtime_error("missing key: db.host"); }).join();
    if (kind == "derived")
        throw db::Missing();
    if (kind == "rethrown")
        std::rethrow_exception(std::make_exception_ptr(std::invalid_argument("bad port")));
    if (kind == "number")
        throw 7;
    std::abort();
}
