// A directory on one node, in a folder for each namespace. Build it with `wharfinger plugin build`.
//
// That also writes bindings/app.h, which declares every call. One that can fail returns false and sets `error`: pass
// that on. Each call runs in a fresh instance, so nothing needs to be freed.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "app.h"

#define TEXT(literal) (&(app_string_t){(uint8_t *)literal, sizeof(literal) - 1})

exports_backend_own_description_t exports_backend_describe(void) {
    types_own_description_t description =
        types_constructor_description(TEXT("c"), TEXT("0.1.0"), TEXT("A directory on one node, in C"));
    types_borrow_description_t self = types_borrow_description(description);
    types_method_description_add_access_mode(self, TYPES_ACCESS_MODE_READ_WRITE_ONCE);
    types_method_description_add_volume_mode(self, TYPES_VOLUME_MODE_FILESYSTEM);
    app_string_t *help = TEXT("Where the directory goes. By default the claim's namespace.");
    types_method_description_add_parameter(self, types_constructor_parameter(TEXT("folder"), help));
    types_method_description_need_grant(self, TEXT("dirs"), TEXT("{ root: /var/lib/wharfinger/volumes }"));
    return description;
}

// A string of the host's has a length, and no zero at its end.
static app_string_t path_of(types_borrow_volume_t volume) {
    app_string_t folder, name;
    if (!types_method_volume_parameter(volume, TEXT("folder"), &folder)) {
        types_method_volume_claim_namespace(volume, &folder);
    }
    types_method_volume_name(volume, &name);
    app_string_t path = {malloc(folder.len + name.len + 1), folder.len + name.len + 1};
    if (!path.ptr) {
        abort();
    }
    memcpy(path.ptr, folder.ptr, folder.len);
    path.ptr[folder.len] = '/';
    memcpy(path.ptr + folder.len + 1, name.ptr, name.len);
    return path;
}

bool exports_backend_provision(types_borrow_volume_t volume, types_own_outcome_t *outcome, types_own_error_t *error) {
    app_string_t path = path_of(volume);
    uint64_t size = types_method_volume_size(volume);
    types_own_directory_t directory;
    types_own_source_t source;
    if (!dirs_create(&path, types_borrow_ownership(types_constructor_ownership()), &directory, error) ||
        !dirs_limit(types_borrow_directory(directory), size, error) ||
        !local_serve(types_borrow_directory(directory), &source, error)) {
        return false;
    }
    *outcome = types_constructor_outcome(size);
    types_method_outcome_set_source(types_borrow_outcome(*outcome), source);
    return true;
}

bool exports_backend_delete(types_borrow_volume_t volume, types_own_error_t *error) {
    (void)volume;
    return dirs_remove(error);
}

bool exports_expansion_expand(types_borrow_volume_t volume, types_own_outcome_t *outcome, types_own_error_t *error) {
    uint64_t size = types_method_volume_size(volume);
    types_own_directory_t directory;
    if (!dirs_open(&directory, error) || !dirs_limit(types_borrow_directory(directory), size, error)) {
        return false;
    }
    *outcome = types_constructor_outcome(size);
    return true;
}

void exports_validation_check_parameters(app_list_tuple2_string_string_t *parameters,
                                         app_list_tuple2_string_string_t *refused) {
    *refused = (app_list_tuple2_string_string_t){NULL, 0};
    for (size_t index = 0; index < parameters->len; index++) {
        app_string_t name = parameters->ptr[index].f0, value = parameters->ptr[index].f1;
        bool is_folder = name.len == strlen("folder") && memcmp(name.ptr, "folder", name.len) == 0;
        if (is_folder && value.len > 0 && (value.ptr[0] == '/' || value.ptr[0] == '.')) {
            // The bindings free what is returned.
            *refused = (app_list_tuple2_string_string_t){malloc(sizeof *refused->ptr), 1};
            if (!refused->ptr) {
                abort();
            }
            app_string_dup(&refused->ptr->f0, "folder");
            app_string_dup(&refused->ptr->f1, "parameter folder starts with / or a dot: name a folder below the root");
        }
    }
}
